"""Looks at the checkpoint that a failed attempt has left, and removes those that no rank needs any more."""

import re
import shutil
from collections.abc import Container, Sequence
from contextlib import suppress
from pathlib import Path

from rankmedic.journal.attempts import Attempt
from rankmedic.model.checkpoints import CheckpointState, Segment
from rankmedic.model.layout import CHECKPOINT_VERSIONS, CHECKPOINTS, checkpoint_folder
from rankmedic.storage.files import stamp
from rankmedic.storage.folder import Folder
from rankmedic.supervision.machine.state import StageState
from rankmedic.text.sealing import digest


def state_after(stage: StageState, rank: int) -> CheckpointState:
    """Say how far the rank's last attempt has got, and whether that is further than before."""
    *earlier, last = stage.ledger.attempts[rank]
    files = stage.workload.folder.scan(checkpoint_folder(rank), dict, recursive=True)
    if stage.workload.keeps_checkpoints:
        stamps = sorted((name, stamp(info)) for name, info in files.items() if not name.endswith(CHECKPOINT_VERSIONS))
        version = digest(repr(stamps)) if stamps else ""
        states = _states_of(earlier)
        before = states[-1].version if states else ""
        return CheckpointState(version=version, is_progress=version not in ("", before))
    reach: dict[int, int] = {}
    for name in files:
        segment = Segment.named(name)
        if segment and segment.attempt == last.started.attempt:
            reach[segment.step] = max(reach.get(segment.step, 0), segment.last)
    # A log that no retry can use, as after a random sampler, is written again each time, and gets no further.
    furthest: dict[int, int] = {}
    comparable = [each for each in earlier if each.run == last.run and each.reopenings == last.reopenings]
    for state in _states_of(comparable):
        for step, call in state.reach:
            furthest[step] = max(furthest.get(step, 0), call)
    is_progress = any(call > furthest.get(step, 0) for step, call in reach.items())
    return CheckpointState(reach=tuple(sorted(reach.items())), is_progress=is_progress)


def _states_of(attempts: Sequence[Attempt]) -> list[CheckpointState]:
    return [each.ended.checkpoint for each in attempts if each.ended and each.ended.checkpoint]


def remove_checkpoints(folder: Folder, ranks: Container[int]) -> None:
    names = (info["name"].rstrip("/").rpartition("/")[2] for info in folder.entries(CHECKPOINTS))
    with_checkpoints = [int(name) for name in names if name.isdecimal() and int(name) in ranks]
    for rank in with_checkpoints:
        own = checkpoint_folder(rank)
        if folder.is_local:
            shutil.rmtree(folder.path(own), ignore_errors=True)
            continue
        for name in folder.scan(own, dict, recursive=True):
            folder.remove(f"{own}/{name}")


def may_be_in_a_later_stage(name: str, stages: Sequence[StageState]) -> bool:
    """Say whether a script's code has this name at all, so that a typing mistake is refused before any work."""
    paths = {each.path for stage in stages for each in stage.workload.job.code}
    for path in paths:
        with suppress(OSError):
            if re.search(rf"\b{re.escape(name.rpartition('.')[2])}\b", Path(path).read_text(errors="replace")):
                return True
    return not paths
