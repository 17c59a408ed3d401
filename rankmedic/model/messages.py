"""What the runner is told, and what it reports."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from rankmedic.model.checkpoints import Replayed
from rankmedic.model.culprits import DocumentPosition, Suspect
from rankmedic.model.receipts import Reach
from rankmedic.model.verdict import Raised

HEARTBEAT_SECONDS = 5.0
HEARTBEAT_LOG_BYTES = 4096
LOG_CUT = "[the middle of the output is left out]"
REFUSAL = "rankmedic cannot start:"
"""Begins the last words of a pod whose image or access does not fit the work."""


@dataclass(frozen=True, slots=True)
class SourceFile:
    name: str
    """As `Setup.arguments` has it."""
    path: str
    version: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Job:
    """What all attempts of a stage share."""

    entry: str
    """The workload's module that runs an attempt. `runner.inside.entry` says what it offers."""
    payload: object = field(default=None, repr=False)
    """Whatever that module needs."""
    stage: str = ""
    """The digest of the logging folder, which marks the processes of the stage's attempts."""
    forks: bool = True
    """Each attempt runs in a fork of the server. Otherwise it only starts programs, from a thread of the server."""
    workers: int | None = None
    """For attempts that only start programs: how many run at once, while any others wait for their turn."""
    steps: int = 0
    dropped: frozenset[str] = frozenset()
    """The keys of the input files to leave out."""
    code: tuple[SourceFile, ...] = ()
    shared_files: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The version of each, by URL. An attempt records the code and the shared files that it finds to be different."""
    variable_versions: Mapping[str, str] = field(default_factory=dict)
    """A digest of each variable of `--env`."""
    expected_paths: Mapping[str, str] = field(default_factory=dict)
    """For a pod: each file here that the work names, and where the work will look for it there."""
    expected_variables: tuple[str, ...] = ()
    """For a pod: those that are set here, and that the work names. An attempt records what it lacks of both."""
    echoes_log: bool = False
    """The redacted log also goes to standard error, for `kubectl logs`."""
    revisions: Mapping[str, str] = field(default_factory=dict)
    """The commit of each dataset on the Hub, by its key."""
    secrets: tuple[str, ...] = field(default=(), repr=False)
    """Those that the supervisor knows of, and that may not be in the environment."""
    checkpoint_every: float = 0
    logged_steps: tuple[int, ...] = ()
    """The places of the steps whose calls a checkpoint logs."""
    stores_skipped: bool = False
    stall_timeout: float | None = None
    rank_timeout: float | None = None
    start_delay: float = 0
    """The longest that a healthy rank may sleep before it begins."""
    requeue_signals: tuple[int, ...] = ()
    """By these a scheduler asks the rank to make way."""
    environment: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    """What a storage block sets, or with None unsets."""
    working_folder: str | None = None
    search_path: tuple[str, ...] = ()
    """Those of the script at the launch, for ranks on this machine."""
    python: tuple[int, int] = field(default_factory=lambda: sys.version_info[:2])


Item = tuple[str, str]
"""One input of a command: its name in the pin, and the text that the command is given for it."""


@dataclass(frozen=True, slots=True)
class Start:
    rank: int
    attempt: int
    tag: str
    """Logged by the rank, to tell its log from any other attempt's."""
    earlier: Reach | None = None
    """Of the earlier attempt that got furthest."""
    node_rank: int = -1
    timeout: float | None = None
    items: tuple[Item, ...] = ()
    skips: tuple[DocumentPosition, ...] = ()
    """The documents to leave out."""
    max_further_suspects: int = 0
    """After an exception on one document, go on to find so many more like it before failing."""
    failed_items: tuple[Item, ...] = ()
    """The inputs of a command that the rank completes without."""
    slot: int = 0
    """The number of its worker, on one machine."""
    memory_kills: int | None = None
    """How many processes of its container the kernel had killed for memory when it began."""
    trial: tuple[int, tuple[tuple[str, int, int], ...]] | None = None
    """Do not run the rank. Give this step these spans of documents singly, to see which one it fails on."""
    needs_room: bool = False
    """It has run out of memory before, so no idle worker may hold any."""
    written_twice: tuple[str, ...] = ()
    """The script's open files in which what a failed attempt wrote could not be taken back."""

    @property
    def failed_for_good(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.failed_items)


class StepStatus(StrEnum):
    RUNNING = "running"
    SUCCESS = "success"
    ERROR = "error"
    STOPPED = "stopped"
    """Only in a table, for a stage in which no rank got to an end."""


@dataclass(frozen=True, slots=True)
class StepCount:
    yielded: int
    seconds: float
    status: StepStatus


@dataclass(frozen=True, slots=True, kw_only=True)
class Progress:
    """What the runner knows of an attempt. Its text is redacted."""

    host: str
    pid: int
    started: float
    seconds: float
    input_file: str | None = None
    files_opened: int = 0
    steps: tuple[StepCount, ...] = ()
    peak_memory: int = 0
    raised: tuple[Raised, ...] = ()
    suspects: tuple[Suspect, ...] = ()
    """What a failed or stuck attempt was on, and then any other documents that it found to fail alike."""
    replayed: tuple[Replayed, ...] = ()

    @property
    def documents(self) -> int:
        return max((step.yielded for step in self.steps), default=0)


@dataclass(frozen=True, slots=True)
class Heartbeat:
    rank: int
    attempt: int
    progress: Progress
    log: str


class State(StrEnum):
    """Endings that an exit code cannot express. Schedulers add their own."""

    STALLED = "STALLED"
    TIMEOUT = "TIMEOUT"
    LOST = "LOST"
    EXITED_EARLY = "EXITED_EARLY"
    NO_OUTPUT = "NO_OUTPUT"
    TRIAL_PASSED = "TRIAL_PASSED"
    """No document of a window failed by itself."""
    STOPPED = "STOPPED"
    KILLED_AT_SAME_POINT = "KILLED_AT_SAME_POINT"
    CANCELLED = "CANCELLED"
    REJECTED = "REJECTED"
    REQUEUED = "REQUEUED"
    NOT_STARTED = "NOT_STARTED"
    """The job ran, and ended before the runner could begin a rank."""
    OUT_OF_MEMORY = "OUT_OF_MEMORY"
    OUT_OF_DISK = "OUT_OF_DISK"
    EVICTED = "EVICTED"
    NODE_GONE = "NODE_GONE"
    POD_DELETED = "POD_DELETED"
    NOT_COPIED = "NOT_COPIED"
    END_UNKNOWN = "END_UNKNOWN"
    WITHDRAWN = "WITHDRAWN"
    """It never began, through no fault of its own, and so does not count as an attempt."""


@dataclass(frozen=True, slots=True)
class FailedCall:
    """One input of a batch that failed, while the others went on."""

    name: str
    exit_code: int
    state: State | None
    log: str | None
    """None beyond the first few."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Exit:
    rank: int
    attempt: int
    succeeded: bool = False
    exit_code: int | None = None
    """As a shell gives it: 128 plus the signal."""
    state: str | None = None
    progress: Progress | None = None
    log: str = ""
    """Cleaned and redacted. Of an attempt that succeeded, only what it printed beside its log."""
    machine: Mapping[str, str | int] = field(default_factory=dict)
    node_rank: int = 0
    """Which node of a job that spans several it tells of."""
    failed_calls: tuple[FailedCall, ...] = ()
    halts: str | None = None
    """Why no other attempt of the stage can run after this failure."""
    receipt: str | None = None
    """A copy of its whole receipt, as it is stored, which saves the supervisor from reading that."""


@dataclass(frozen=True, slots=True)
class PodRecord:
    """What a pod has stored of its ranks."""

    exits: tuple[Exit, ...] = ()
    heartbeat: Heartbeat | None = None


@dataclass(frozen=True, slots=True)
class ReceiptCopy:
    text: str


@dataclass(frozen=True, slots=True)
class Secrets:
    """Values that a rank knows to be secret, and its watcher may not."""

    values: tuple[str, ...] = field(repr=False)


@dataclass(frozen=True, slots=True)
class Spare:
    """The copy of the script from before a rank or, without a `pid`, why there is none."""

    pid: int | None
    obstacle: str | None


@dataclass(frozen=True, slots=True)
class Returned:
    """An attempt is over, and its process lives on."""

    code: int
    peak_memory: int


@dataclass(frozen=True, slots=True)
class ScriptExit:
    code: int


@dataclass(frozen=True, slots=True)
class EndScript:
    """Tells the keeper to kill the script and all that it has started."""
