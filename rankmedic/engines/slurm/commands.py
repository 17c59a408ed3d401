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

HELD_AFTER_A_RUN = ("SPECIAL_EXIT", "REQUEUE_HOLD")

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
        for kind, pattern in _REFUSALS:
            if re.search(pattern, self.text):
                return kind
        return Refusal.REJECTED

    @property
    def may_have_submitted(self) -> bool:
        """Say whether the job of this `sbatch` call exists, or may exist."""
        return self.ok or self.refusal is Refusal.UNCERTAIN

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

    @property
    def is_held(self) -> bool:
        """Say whether it waits for a person to release it."""
        return self.state in HELD_AFTER_A_RUN or (self.state == "PENDING" and self.reason.startswith("JobH"))

    @property
    def failed_to_launch(self) -> bool:
        """Say whether Slurm holds it because a node could not launch it."""
        return "launch" in self.reason and "held" in self.reason


@dataclass(frozen=True, slots=True)
class Partition:
    nodes: frozenset[str] = frozenset()
    """The nodes that can take work."""
    memory_mb: int | None = None
    minutes: int | None = None


def own_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Drop the variables by which a surrounding job, or a person's taste in listings, would change the commands."""
    prefixes = ("SLURM_", "SLURMD_", "SRUN_", "SQUEUE_", "SACCT_", "SCANCEL_", "SINFO_", "SBATCH_WAIT", "SBATCH_ARRAY")
    gpu_variables = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL")
    is_in_job = "SLURM_JOB_ID" in environment
    kept = {}
    for name, value in environment.items():
        is_dropped = name.startswith(prefixes) or (is_in_job and name in gpu_variables)
        if name in _KEPT or not is_dropped:
            kept[name] = value
    return kept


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
    if done.returncode == 0:
        return Answer(True, done.stdout)
    return Answer(False, (done.stderr or done.stdout).strip())


class Slurm:
    def __init__(self, run: Callable[[Sequence[str]], Answer], clusters: str | None = None) -> None:
        self._run = run
        self._where = [f"--clusters={clusters}"] if clusters else []
        self.has_accounting = True
        """Whether the cluster has accounting, as far as the last call of `accounts` has shown."""

    def submit(self, arguments: Sequence[str]) -> Answer:
        return self._run(["sbatch", *arguments])

    def queue(self) -> list[Listed] | Answer:
        """All array jobs of this user, with those that ended in the last minutes. An `Answer` is a failure."""
        flags = ["--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}", f"--Format={_QUEUE_FORMAT}"]
        answer = self._run(["squeue", *self._where, *flags])
        if not answer.ok:
            return answer
        found = []
        for array, index_text, state, node, reason, status, restarts, command in _rows(answer.text, 8):
            script = re.sub(r"(/\d+\.sh) .*", r"\1", command)  # some releases add its arguments
            exit_code = _exit_code(status)
            indexes = _indexes(index_text)
            if not indexes and state == "CANCELLED":
                indexes = [UNSTARTED]
            for index in indexes:
                found.append(
                    Listed(
                        array,
                        index,
                        state,
                        node=node,
                        reason=reason,
                        exit_code=exit_code,
                        restarts=int(restarts or 0),
                        script=script,
                    )
                )
        return found

    def has_jobs(self) -> bool:
        """Say whether this user may have any job that counts against a quota."""
        answer = self._run(["squeue", *self._where, "--noheader", "--all", f"--user={os.getuid()}", "--format=%A|"])
        return not answer.ok or any(_rows(answer.text, 2))

    def accounts(self, arrays: Iterable[str], *, latest: bool = False) -> dict[tuple[str, int], Listed]:
        """Return how the first run of each job ended, or the latest. It is empty if the accounting does not answer."""
        flags = ["--noheader", "--parsable2", "--allocations", "--format=JobID,State,ExitCode,NodeList"]
        if not latest:
            flags.append("--duplicates")
        answer = self._run(["sacct", *self._where, *flags, f"--jobs={','.join(sorted(set(arrays)))}"])
        self.has_accounting = not re.search("accounting storage is disabled|sacct: No such file", answer.text)
        found: dict[tuple[str, int], Listed] = {}
        for job, state, code, node in _rows(answer.text if answer.ok else "", 4):
            array, _, indexes = job.partition("_")
            state = state.partition(" ")[0]  # as of "CANCELLED by 1000"
            node = node.replace("None assigned", "")
            exit_code = _exit_code(code)
            for index in _indexes(indexes):
                listed = Listed(array, index, state, node=node, exit_code=exit_code)
                found.setdefault((array, index), listed)
        return found

    def job_ids(self, array: str) -> dict[tuple[str, int], str]:
        """Return the id that each task of an array has as a job of its own."""
        return {(array, index): job for (_, index), job in self._column([array], "JobID", "JobIDRaw").items()}

    def job_names(self, arrays: Iterable[str]) -> dict[str, str]:
        return {array: name for (array, _), name in self._column(arrays, "Name", "JobName").items()}

    def _column(self, arrays: Iterable[str], in_queue: str, in_accounts: str) -> dict[tuple[str, int], str]:
        """Return one field of each job, which has a name in each listing. The queue's value is the newer one."""
        jobs = f"--jobs={','.join(sorted(arrays))}"
        old = self._run(["sacct", *self._where, "-nPX", f"--format=JobID,{in_accounts}", jobs])
        new = self._run(["squeue", *self._where, "-hr", "--states=all", f"--Format=JobArrayID:|,{in_queue}:", jobs])
        values = {}
        for answer in (old, new):
            if not answer.ok:
                continue
            for job, value in _rows(answer.text, 2):
                array, _, indexes = job.partition("_")
                for index in _indexes(indexes):
                    values[array, index] = value
        return values

    def cancel(self, jobs: Iterable[str]) -> Answer:
        return self._run(["scancel", *self._where, "--quiet", *jobs])

    def partition(self, name: str | None) -> Partition:
        which = [f"--partition={name}"] if name else []
        answer = self._run(["sinfo", *self._where, "-h", "--Node", *which, "--format=%N|%T|%m|%l"])
        if not answer.ok:
            return Partition()
        usable, memories, limits = set(), [], []
        for node, state, memory, limit in _rows(answer.text, 4):
            if _USABLE.fullmatch(state):
                usable.add(node)
            if memory.isdecimal():
                memories.append(int(memory))
            limits.append(parse_minutes(limit) or 0)
        minutes = max(limits, default=None) if all(limits) else None  # one node without a limit lifts it
        return Partition(frozenset(usable), memory_mb=max(memories, default=None), minutes=minutes)


def job_id(printed: str, users_reader: bytes | None) -> str:
    """Return the id in `sbatch`'s answer. datatrove takes the last word, which in `123 on cluster gpu` is not it."""
    found = re.search(r"Submitted batch job (\d+)|^(\d+);", printed, re.MULTILINE)
    if found:
        return found[1] or found[2]
    if users_reader is None:
        return printed.split()[-1]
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
    if found[2]:
        code, signal = first, int(found[2])
    else:
        code, signal = first >> 8 & 0xFF, first & 0x7F
    return 128 + signal if signal else code


def _rows(text: str, width: int) -> Iterable[list[str]]:
    """Yield the cells of each line that has so many."""
    for line in text.splitlines():
        cells = [cell.strip() for cell in line.split("|", width - 1)]
        if len(cells) == width:
            yield cells


def _indexes(text: str) -> list[int]:
    """Read array indexes, such as `3` or `[0-4,7%2]`."""
    indexes: list[int] = []
    for first, last in re.findall(r"(\d+)(?:-(\d+))?", text.partition("%")[0]):
        indexes += range(int(first), int(last or first) + 1)
    return indexes
