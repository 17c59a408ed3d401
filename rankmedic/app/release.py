"""Gives back the files that a failed night has claimed under `--only-new`."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from rankmedic.errors import RankmedicError
from rankmedic.journal.claims import Act, Claims, Entry, Night
from rankmedic.journal.launch import last_launch
from rankmedic.journal.lease import Lease
from rankmedic.journal.pins import read_pins
from rankmedic.journal.plan import read_plan
from rankmedic.journal.store import read_ledger
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import read_markers
from rankmedic.storage.lookup import FileLookup
from rankmedic.text.sealing import digest, identity, shown
from rankmedic.text.words import some


def release(state: str, logging_dir: str, options: Mapping[str, Any] | None = None, *, every: bool = False) -> int:
    """Return how many files later nights may take again. Unless `every` is set, that doubles no document."""
    claims, home = Claims(Folder.open(state, options)), Folder.open(logging_dir, options)
    with ExitStack() as stack:
        while True:
            claims.refresh()
            night = _open_night(claims, home)
            if launch := last_launch(home):
                lease = Lease(home, range(launch.world_size))
                lease.acquire()
                stack.callback(lease.release)
            done = set() if every else _processed(night, home, FileLookup(home, options=options))
            given = [
                (source, {n: s for n, s in files.items() if n not in done})
                for source, files in claims.files_of(night.id)
            ]
            inputs = tuple(replace(source, count=len(files)) for source, files in given)
            if claims.append(Entry(act=Act.RELEASE, night=night.id, inputs=inputs), [files for _, files in given]):
                return sum(each.count for each in inputs)
            stack.close()


def _open_night(claims: Claims, home: Folder) -> Night:
    nights = [night for night in claims.nights.values() if night.state is Act.CLAIM]
    if found := [night for night in nights if identity(night.latest.home) == digest(home.url)]:
        return found[-1]
    others = f"Open are: {some(shown(night.latest.home) for night in nights)}" if nights else "No night is open"
    raise RankmedicError(f"{claims.folder.url} has no open night with the logging folder {home.url}. {others}")


def _processed(night: Night, home: Folder, lookup: FileLookup) -> set[str]:
    """Return the files whose documents are in the night's output. Only a night of one stage can tell."""
    plan, launch = read_plan(home), last_launch(home)
    if plan and launch and len(plan.stages) == 1:
        ledger = read_ledger(home)
        if any(ledger.attempts.unended()) and ledger.has_scheduler_jobs:
            raise RankmedicError(f"ranks of {home.url} may still be running. Run the night again to end them")
        completed = ledger.completed(read_markers(home, launch.world_size))
        shares = (pin.shares(launch.world_size) for pin in read_pins(home))
        return {name for share in shares for rank in completed for name in share(rank)}
    if filled := [shown(each) for each in dict.fromkeys(night.outputs.values()) if lookup.list((), [each]).files]:
        raise RankmedicError(
            f"there is output in {some(filled, 3)}, and the journal cannot tell from which files it came. Remove this "
            "night's part of it first. Then add --all."
        )
    return set()
