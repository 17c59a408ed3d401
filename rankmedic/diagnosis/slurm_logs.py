"""Finds the `.out` file of each rank in a Slurm run that we did not launch."""

import json
import math
import re
from collections.abc import Set
from dataclasses import dataclass

from rankmedic.errors import StorageError
from rankmedic.storage.files import Tail
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import SlurmLaunch
from rankmedic.storage.threads import concurrently
from rankmedic.verdicts.logs.records import scheduler_lines
from rankmedic.verdicts.tails import TAIL_BYTES, as_text

_NAME = re.compile(r"(\d+)_(\d+)\.out")
_RANK = re.compile(r"(Launching pipeline|Processing done) for rank=(\d+)")


@dataclass(frozen=True, slots=True)
class OutFile:
    folder: Folder
    name: str

    def joined_to(self, log: Tail | None, size: int) -> Tail | None:
        """The rank's log followed by Slurm's last words or, where there is no log, this file, which repeats it."""
        out = self.folder.tail(self.name, TAIL_BYTES[0] if log else size)
        if log is None or out is None:
            return log or out
        said = "".join(f"\n{line}" for line in scheduler_lines(as_text(out))).encode()
        return Tail(log.data + said, log.size + len(said), log.modified)


@dataclass(frozen=True, slots=True)
class _Glance:
    array: int
    index: int
    merges_stats: bool
    last_rank: int | None
    """The last that it names."""
    finished: bool


def locate(stage: Folder, launch: SlurmLaunch, given: str | None) -> Folder | None:
    if given:
        folder = Folder.open(given)
        if not folder.entries():
            raise StorageError(f"--slurm-logs {given} is empty or does not exist")
        return folder
    # The path in executor.json is a local one, and the logging folder may have been moved since.
    places = (stage.child("slurm_logs"), *([Folder.open(launch.logs)] if "://" not in launch.logs else []))
    return next((folder for folder in places if _readable(folder)), None)


def _readable(folder: Folder) -> bool:
    try:
        return bool(folder.entries())
    except StorageError:
        return False


def out_files(stage: Folder, logs: Folder, launch: SlurmLaunch, wanted: Set[int]) -> dict[int, OutFile]:
    """For each wanted rank, the file of the latest job that failed in it."""

    def glance(name: re.Match[str]) -> _Glance:
        tail = logs.tail(name[0], TAIL_BYTES[0])
        text = as_text(tail) if tail else ""
        word, rank = (_RANK.findall(text) or [("", None)])[-1]
        return _Glance(int(name[1]), int(name[2]), "merge_stats" in text, rank and int(rank), word == "Processing done")

    names = filter(None, map(_NAME.fullmatch, logs.files("")))
    jobs = sorted((g for g in concurrently(glance, names, logs.width) if not g.merges_stats), key=lambda g: g.array)
    # A job that names no rank is placed as datatrove places it: by its position in the last launch's list.
    order = _ranks_to_run(stage)
    size = launch.max_array_size if launch.max_array_size > 0 else max(1, len(order))
    arrays = sorted({job.array for job in jobs})[-max(1, math.ceil(len(order) / launch.tasks_per_job / size)) :]
    found: dict[int, OutFile] = {}
    for job in jobs:
        ranks = [] if job.last_rank is None or job.finished else [job.last_rank]
        if job.last_rank is None and job.array in arrays:
            first = (job.index + size * arrays.index(job.array)) * launch.tasks_per_job
            ranks = [rank for rank in order[first : first + launch.tasks_per_job] if rank in wanted][:1]
        found |= {rank: OutFile(logs, f"{job.array}_{job.index}.out") for rank in ranks if rank in wanted}
    return found


def _ranks_to_run(stage: Folder) -> list[int]:
    try:
        return [int(rank) for rank in json.loads(stage.read("ranks_to_run.json") or "[]")]
    except (ValueError, TypeError):
        return []
