"""datatrove's logging folder: its names, and the two things it says for certain."""

import json
import math
import re
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from dataclasses import dataclass

from rankmedic.errors import DamagedFileError, StorageError
from rankmedic.model.limits import MAX_WORLD_SIZE
from rankmedic.model.ranks import RankTimes
from rankmedic.storage.files import PAGE
from rankmedic.storage.folder import Folder

EXECUTOR = "executor.json"
MAX_EXECUTOR_BYTES = 256 << 20
FIRST_ANSWER_SECONDS = 15
_MAX_STRETCHES = 10
"""Of one listing. Their number must not grow with the folder, or MinIO's work grows faster than the ranks."""


@dataclass(frozen=True, slots=True)
class SlurmLaunch:
    logs: str
    tasks_per_job: int
    max_array_size: int


@dataclass(frozen=True, slots=True)
class Launch:
    """What `executor.json` says of the last launch."""

    world_size: int
    at: float
    is_local_pool: bool
    """A `LocalPipelineExecutor`, whose pool stops all ranks when one raises."""
    slurm: SlurmLaunch | None = None
    is_rebuilt: bool = False
    """The file is damaged, and this comes from the journal."""


def log_name(rank: int) -> str:
    return f"logs/task_{rank:05d}.log"


def marker_name(rank: int) -> str:
    return f"completions/{rank:05d}"


def stats_name(rank: int) -> str:
    return f"stats/{rank:05d}.json"


def make_contact(folder: Folder) -> Folder:
    """Make the first request a listing, because the refusal of a HEAD request has no body to say why."""
    try:
        if not folder.is_local:
            folder.entries("rankmedic/contact")
    except StorageError as error:
        raise StorageError(str(error).replace("/rankmedic/contact", "")) from None
    return folder


def check_reachable(folder: Folder) -> None:
    """Fail in seconds on an endpoint that accepts connections and says nothing, where the client would take minutes."""
    if folder.is_local:
        return
    answer: Future[object] = Future()

    def ask() -> None:
        try:
            answer.set_result(make_contact(folder))
        except StorageError as error:
            answer.set_exception(error)

    threading.Thread(target=ask, daemon=True).start()
    try:
        answer.result(FIRST_ANSWER_SECONDS)
    except TimeoutError:
        raise StorageError(
            f"cannot reach {folder.url}: the endpoint gave no answer in {FIRST_ANSWER_SECONDS} s"
        ) from None


def read_launch(folder: Folder) -> Launch | None:
    file = folder.tail(EXECUTOR, MAX_EXECUTOR_BYTES)
    if file is None:
        return None
    where = f"{folder.url}/{EXECUTOR}"
    if not file.whole:
        raise StorageError(f"{where} is larger than {MAX_EXECUTOR_BYTES >> 20} MB")
    try:
        settings = json.loads(file.data)
    except (ValueError, RecursionError) as error:
        remedy = "Restore it, or delete it and run the pipeline again with the same number of tasks."
        raise DamagedFileError(f"{where} is not valid JSON ({error}). {remedy}") from None
    size = settings.get("world_size") if isinstance(settings, dict) else None
    if size is None:
        raise StorageError(f"{where} has no world_size")
    if type(size) is not int or not 1 <= size <= MAX_WORLD_SIZE:
        raise StorageError(f"{where}: world_size must be a whole number from 1 to {MAX_WORLD_SIZE:,}, not {size!r:.40}")
    slurm = None
    if isinstance(logs := settings.get("slurm_logs_folder"), str):
        per_job, array = (
            n if type(n := settings.get(key)) is int else 0 for key in ("tasks_per_job", "max_array_size")
        )
        slurm = SlurmLaunch(logs, max(1, per_job), array)
    return Launch(size, file.modified, "local_tasks" in settings, slurm)


def read_markers(folder: Folder, world_size: int) -> RankTimes:
    """The completed ranks, with the time of each one's marker."""
    return _by_rank(folder, "completions", "{:05d}", world_size)


def list_logs(folder: Folder, world_size: int) -> RankTimes:
    return _by_rank(folder, "logs", "task_{:05d}.log", world_size)


def _by_rank(folder: Folder, subfolder: str, template: str, world_size: int) -> RankTimes:
    step = PAGE * math.ceil(world_size / (PAGE * _MAX_STRETCHES))
    splits = [template.format(rank - 1) for rank in range(step, world_size, step or 1)]

    def of_ranks(files: Iterable[tuple[str, float]]) -> Iterator[tuple[int, float]]:
        for name, time in files:
            digits = re.search(r"[0-9]{5,7}", name)
            # Only the very name that datatrove writes counts: `00003.bak` and `3` are strays to it too.
            if digits and (rank := int(digits[0])) < world_size and name == template.format(rank):
                yield rank, time

    return folder.times(subfolder, lambda files: RankTimes(of_ranks(files)), splits)
