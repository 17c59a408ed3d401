"""Moves what earlier attempts left out of the output, to the logging folder. Nothing is ever deleted."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping

from rankmedic.audit.leftovers import Leftover, earlier_files, must_go_before_retry, to_watch
from rankmedic.errors import StorageError
from rankmedic.model.events import SetAside
from rankmedic.storage.layout import SET_ASIDE
from rankmedic.storage.lookup import FileLookup, Listed, move
from rankmedic.storage.threads import concurrently
from rankmedic.supervision.graph import Snapshot
from rankmedic.supervision.stage import Stage

log = logging.getLogger(__name__)


def after_completion(stage: Stage, snapshot: Snapshot) -> None:
    """Move the files that the completing attempts did not replace."""
    _move(stage, snapshot.audit.leftovers_to_move(snapshot[stage]))


def before_attempt(stage: Stage, rank: int, number: int, lookup: FileLookup, *, keeps_output: bool) -> tuple[str, ...]:
    """Move the files that would mislead the next attempt. Returns the keys of those that it should watch."""
    receipts = stage.receipts.read(stage.folder, stage.ledger, [rank])
    files = earlier_files(stage.ledger, receipts, rank, number, keeps_output=keeps_output)
    if going := {k: f for k, f in files.items() if must_go_before_retry(f, is_only_writer=stage.world_size == 1)}:
        every = stage.receipts.read(stage.folder, stage.ledger)
        others = (each for other in stage.ledger.attempts if other != rank for each in stage.ledger.attempts[other])
        theirs = filter(None, (every.get((each.started.rank, each.started.attempt)) for each in others))
        shared = {each.file.key for receipt in theirs for each in receipt.written if each.file.key in going}
        _move_existing(stage, {key: file for key, file in going.items() if key not in shared}, lookup)
    return tuple(set(to_watch(files)))


def before_starting_over(stage: Stage, lookup: FileLookup) -> None:
    """Move the files that several ranks appended to, which is safe only while none of them runs."""
    receipts, going = stage.receipts.read(stage.folder, stage.ledger), dict[str, Leftover]()
    for rank, attempts in stage.ledger.attempts.items():
        files = earlier_files(stage.ledger, receipts, rank, attempts[-1].started.attempt + 1, keeps_output=False)
        going |= {k: f for k, f in files.items() if f.written.appended and must_go_before_retry(f, is_only_writer=True)}
    _move_existing(stage, going, lookup)


def _move_existing(stage: Stage, files: Mapping[str, Leftover], lookup: FileLookup) -> None:
    listed = lookup.list(file.written.file.folder for file in files.values())
    _move(stage, ((file, listed[file.written.file.folder]) for file in files.values()))


def _move(stage: Stage, files: Iterable[tuple[Leftover, Listed]]) -> None:
    def move_one(pair: tuple[Leftover, Listed]) -> int | None:
        leftover, listed = pair
        if listed.folder is None or (found := listed.files.get(leftover.written.file.key)) is None:
            return None
        place = f"{SET_ASIDE}/{leftover.rank:05d}.{leftover.attempt}/{listed.folder.root.strip('/')}/{found.name}"
        # A logging folder may lie inside the output, where the next stage's glob would still find the file.
        is_inside = any(stage.folder.url.startswith(f"{url}/") for url in (listed.folder.url, *stage.workload.folders))
        try:
            move(listed.folder, found.name, stage.folder, place + (".set-aside" if is_inside else ""))
        except StorageError as error:
            log.warning("%s", error)  # the audit then finds the file
            return None
        return leftover.rank

    moved = Counter(rank for rank in concurrently(move_one, files, width=8) if rank is not None)
    if moved:
        stage.record(*(SetAside(rank=rank, files=number) for rank, number in moved.items()))
