"""Slurm's commands, and what they print. Arguments go to them as a list, never through a shell."""

import os
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar

from rankmedic.text.resources import parse_minutes

COMMAND_SECONDS = 60
SHARED_QUEUE_SECONDS = 5
UNSTARTED = -1
"""The index of Slurm's one record of all the tasks that were still waiting when their array was cancelled."""

_KEPT = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")
_QUEUE_FORMAT = "ArrayJobID:|,ArrayTaskID:|,State:|,NodeList:|,Reason:|,exit_code:|,RestartCnt:|,Command:"
_ENDED = frozenset(
    {"BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL", "OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"}
)
_USABLE = re.compile(r"(?:idle|mixed|allocated|completing|planned)[~#%+-]?")


class Refusal(Enum):
    QUOTA = auto()
    ARRAY_TOO_LARGE = auto()
    UNCERTAIN = auto()
    """No answer came, so the job may exist all the same."""
    REJECTED = auto()


_REFUSALS = (
    (Refusal.QUOTA, r"MaxSubmit|SubmitJobs?Limit|temporarily unavailable"),
    (Refusal.ARRAY_TOO_LARGE, r"Invalid job array specification"),
    (
        Refusal.UNCERTAIN,
        r"timed out|Unable to contact|Zero Bytes|Connection (?:refused|reset)|[Cc]ommunication (?:connection )?failure"
        r"|Transport endpoint|Unexpected (?:message|missing socket)|standby mode|temporarily unable|receive failure"
        r"|Munge|authentication error",
    ),
)


@dataclass(frozen=True, slots=True)
class Answer:
    ok: bool
    text: str
    """What it printed, or why it failed."""

    @property
    def refusal(self) -> Refusal:
        return next((kind for kind, pattern in _REFUSALS if re.search(pattern, self.text)), Refusal.REJECTED)

    @property
    def is_own_quota(self) -> bool:
        """Say whether the limit that was met counts only this user's jobs, so that nobody else can make room."""
        return bool(re.search("AssocMaxSubmitJobLimit|QOSMaxSubmitJobPerUserLimit", self.text))


@dataclass(frozen=True, slots=True)
class Listed:
    """One job of an array, as Slurm has it."""

    array: str
    index: int
    state: str
    node: str = ""
    reason: str = ""
    exit_code: int | None = None
    restarts: int = 0
    script: str = ""

    @property
    def has_ended(self) -> bool:
        return self.state in _ENDED


@dataclass(frozen=True, slots=True)
class Partition:
    nodes: frozenset[str] = frozenset()
    """Those that can take work."""
    memory_mb: int | None = None
    minutes: int | None = None


def own_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Without what a surrounding job, or a person's preferences for the listings, would make the commands do."""
    dropped = ("SLURM_", "SLURMD_", "SRUN_", "SQUEUE_", "SACCT_", "SCANCEL_", "SINFO_", "SBATCH_WAIT", "SBATCH_ARRAY")
    gpus = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
    dropped_too = gpus if "SLURM_JOB_ID" in environment else ()
    return {k: v for k, v in environment.items() if k in _KEPT or not (k.startswith(dropped) or k in dropped_too)}


class Commands:
    """Runs the commands of one stage. Stages that run side by side share a recent answer of `squeue`."""

    _lock = threading.Lock()
    _queues: ClassVar[dict[tuple[str, ...], tuple[float, Answer]]] = {}

    def __init__(self, environment: Mapping[str, str] | None = None, folder: str | None = None) -> None:
        self._environment, self._folder = environment, folder
        self._answered = time.monotonic()

    def __call__(self, words: Sequence[str]) -> Answer:
        try:
            if words[0] != "squeue":
                return run_command(words, self._environment, self._folder)
            with self._lock:
                # A listing that was begun before this stage's last command may lack its jobs.
                asked, answer = self._queues.get(tuple(words), (0.0, None))
                if answer is None or asked <= max(self._answered, time.monotonic() - SHARED_QUEUE_SECONDS):
                    asked, answer = time.monotonic(), run_command(words, self._environment)
                    self._queues[tuple(words)] = asked, answer
                return answer
        finally:
            self._answered = time.monotonic()


def run_command(
    words: Sequence[str], environment: Mapping[str, str] | None = None, folder: str | None = None
) -> Answer:
    try:
        done = subprocess.run(
            words,
            env=own_environment(environment or os.environ),
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=COMMAND_SECONDS,
            start_new_session=True,  # Ctrl-C must not leave a submission in doubt
        )
    except subprocess.TimeoutExpired:
        return Answer(False, f"{words[0]} timed out after {COMMAND_SECONDS} s")
    except OSError as error:
        return Answer(False, f"{words[0]}: {error.strerror}")
    return Answer(done.returncode == 0, done.stdout if done.returncode == 0 else (done.stderr or done.stdout).strip())


class Slurm:
    def __init__(self, run: Callable[[Sequence[str]], Answer], clusters: str | None = None) -> None:
        self._run, self._where = run, [f"--clusters={clusters}"] if clusters else []

    def submit(self, arguments: Sequence[str]) -> Answer:
        return self._run(["sbatch", *arguments])

    def queue(self) -> list[Listed] | Answer:
        """All array jobs of this user, with those that ended in the last minutes. An `Answer` is a failure."""
        flags = ["--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}", f"--Format={_QUEUE_FORMAT}"]
        answer = self._run(["squeue", *self._where, *flags])
        if not answer.ok:
            return answer
        found = []
        for array, index, state, node, reason, status, restarts, command in _rows(answer.text, 8):
            script = re.sub(r"(/\d+\.sh) .*", r"\1", command)  # some releases add its arguments
            exit_code = _exit_code(status)
            indexes = _all(index) or ([UNSTARTED] if state == "CANCELLED" else [])
            found += [Listed(array, i, state, node, reason, exit_code, int(restarts or 0), script) for i in indexes]
        return found

    def has_jobs(self) -> bool:
        """Say whether this user may have any job that counts against a quota."""
        answer = self._run(["squeue", *self._where, "--noheader", "--all", f"--user={os.getuid()}", "--format=%A|"])
        return not answer.ok or any(_rows(answer.text, 2))

    def accounts(self, arrays: Iterable[str], *, latest: bool = False) -> dict[tuple[str, int], Listed]:
        """Return how the first run of each job ended, or the latest. It is empty where there is no accounting."""
        flags = ["--noheader", "--parsable2", "--allocations", "--format=JobID,State,ExitCode,NodeList"]
        flags += [] if latest else ["--duplicates"]
        answer = self._run(["sacct", *self._where, *flags, f"--jobs={','.join(sorted(set(arrays)))}"])
        found: dict[tuple[str, int], Listed] = {}
        for job, state, code, node in _rows(answer.text if answer.ok else "", 4):
            (array, _, indexes), exit_code = job.partition("_"), _exit_code(code)
            for index in _all(indexes):
                listed = Listed(array, index, state.partition(" ")[0], node.replace("None assigned", ""), "", exit_code)
                found.setdefault((array, index), listed)
        return found

    def job_ids(self, array: str) -> dict[tuple[str, int], str]:
        """Return the id that each task of an array has as a job of its own."""
        return {(array, index): job for (_, index), job in self._column([array], "JobID", "JobIDRaw").items()}

    def job_names(self, arrays: Iterable[str]) -> dict[str, str]:
        return {array: name for (array, _), name in self._column(arrays, "Name", "JobName").items()}

    def _column(self, arrays: Iterable[str], in_queue: str, in_accounts: str) -> dict[tuple[str, int], str]:
        jobs = f"--jobs={','.join(sorted(arrays))}"
        old = self._run(["sacct", *self._where, "-nPX", f"--format=JobID,{in_accounts}", jobs])
        new = self._run(["squeue", *self._where, "-hr", "--states=all", f"--Format=JobArrayID:|,{in_queue}:", jobs])
        rows = ((job.partition("_"), value) for each in (old, new) if each.ok for job, value in _rows(each.text, 2))
        return {(array, index): value for (array, _, indexes), value in rows for index in _all(indexes)}

    def cancel(self, jobs: Iterable[str]) -> Answer:
        return self._run(["scancel", *self._where, "--quiet", *jobs])

    def partition(self, name: str | None) -> Partition:
        which = [f"--partition={name}"] if name else []
        answer = self._run(["sinfo", *self._where, "-h", "--Node", *which, "--format=%N|%T|%m|%l"])
        rows = list(_rows(answer.text if answer.ok else "", 4))
        limits = [parse_minutes(row[3]) for row in rows]
        return Partition(
            frozenset(node for node, state, _, _ in rows if _USABLE.fullmatch(state)),
            max((int(row[2]) for row in rows if row[2].isdecimal()), default=None),
            max(filter(None, limits)) if limits and all(limits) else None,
        )


def job_id(printed: str, users_reader: bytes | None) -> str:
    """Return the id in `sbatch`'s answer. datatrove takes the last word, which in `123 on cluster gpu` is not it."""
    found = re.search(r"Submitted batch job (\d+)|^(\d+);", printed, re.MULTILINE)
    if found or users_reader is None:
        return found[1] or found[2] if found else printed.split()[-1]
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(sys.argv[1]))"  # it is the user's code
    read = subprocess.run(
        [sys.executable, "-c", program, printed], input=users_reader, capture_output=True, check=False
    )
    return os.fsdecode(read.stdout).strip().rpartition("\n")[2] or printed.split()[-1]


def _exit_code(text: str) -> int:
    """Read `CODE:SIGNAL`, or the status of wait(2), and return the code as a shell gives it."""
    found = re.fullmatch(r"(\d+)(?::(\d+))?", text)
    if found is None:
        return 0
    first = int(found[1])
    code, signal = (first, int(found[2])) if found[2] else (first >> 8 & 0xFF, first & 0x7F)
    return 128 + signal if signal else code


def _rows(text: str, width: int) -> Iterable[list[str]]:
    rows = ([cell.strip() for cell in line.split("|", width - 1)] for line in text.splitlines())
    return (row for row in rows if len(row) == width)


def _all(indexes: str) -> list[int]:
    """`3`, or `[0-4,7%2]`."""
    spans = re.findall(r"(\d+)(?:-(\d+))?", indexes.partition("%")[0])
    return [index for first, last in spans for index in range(int(first), int(last or first) + 1)]
