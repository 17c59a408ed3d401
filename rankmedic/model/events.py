"""What a journal records. A later release may add events, and fields with defaults, within one format version."""

import time
from dataclasses import dataclass, field
from enum import StrEnum

from rankmedic.model.alerts import Alert
from rankmedic.model.checkpoints import CheckpointState
from rankmedic.model.locations import Redacted, Sealed
from rankmedic.model.messages import Progress
from rankmedic.model.receipts import Leftovers, Written
from rankmedic.model.usage import Allocation
from rankmedic.model.verdict import Verdict


@dataclass(frozen=True, slots=True)
class Resources:
    """Where an attempt departs from what its executor asks for."""

    together: int | None = None
    """The most ranks, itself included, that may run on the machine meanwhile."""
    memory_gb: float | None = None
    """For each CPU."""
    minutes: float | None = None
    memory_option: str | None = None
    """That memory as the user would ask for it."""


@dataclass(frozen=True, slots=True)
class Decision:
    retry: bool
    reason: str
    wait: float = 0
    resources: Resources = Resources()
    skips: bool = False
    """The documents that the attempt failed on are left out from here on."""
    narrows: bool = False
    """The next attempt only tries the documents of a window singly."""
    leaves_out: bool = False
    """The rank completes without the inputs that this attempt failed on."""
    is_held: bool = False
    """The failure is put down to an outage or an eviction, and is not charged to the rank's budget."""
    is_last: bool = False
    """The next attempt waits until the stage is otherwise done."""
    is_check: bool = False
    """The next attempt is an extra one, to see whether the rank fails on the same document again."""


class Result(StrEnum):
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    INTERRUPTED = "interrupted"
    """By the supervisor's own stop or death, which costs the rank nothing."""


@dataclass(frozen=True, slots=True)
class StepName:
    node: str
    cls: str

    @property
    def label(self) -> str:
        """As the user knows it: a function or a step of their own by its name, and one of datatrove's by its class."""
        return self.node if self.node.isascii() else self.cls


@dataclass(frozen=True, slots=True, kw_only=True)
class Setup:
    """What a stage was set to do. Two setups are compared by digest, never by their redacted text."""

    inputs: tuple[Sealed, ...] = ()
    outputs: tuple[Sealed, ...] = ()
    arguments: dict[str, str] = field(default_factory=dict)
    """A digest of each setting and source file, by a name such as "`min_chars` of step 2 (LengthFilter)"."""
    side_outputs: tuple[Sealed, ...] = ()
    """Those of the outputs that take only the documents which a filter excludes."""
    own_outputs: tuple[Sealed, ...] = ()
    """Those of the outputs that steps of the user's own name."""
    own_steps: tuple[int, ...] = ()
    """The places of the steps that run the user's code."""
    has_drafts: bool = False
    hides_output: bool = False
    """It may write by means that Python does not see: it is a command without `--output`, or has a library for it."""
    storage_libraries: tuple[str, ...] = ()
    """The libraries of that kind which the user's code imports."""
    is_array: bool = False
    """Its inputs are the task ids of a Slurm array."""
    index_outputs: tuple[Sealed, ...] = ()
    """The folders to which it adds index files. Other nights add theirs too."""
    shared_files: dict[Sealed, str] = field(default_factory=dict, compare=False)
    """The version of each file or folder that all ranks read."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Event:
    at: float = field(default_factory=lambda: round(time.time(), 3))


@dataclass(frozen=True, slots=True, kw_only=True)
class Opened(Event):
    """A supervisor took the ranks from `first` to `last`."""

    pipeline: str
    host: str
    engine: str
    world_size: int
    first: int
    last: int
    steps: tuple[StepName, ...] = ()
    queues: bool = False
    """An attempt that was started may still be waiting for a scheduler."""
    flow_run: str | None = None
    night: str | None = None
    """The scheduled date."""
    command: str | None = None
    """The command that resumes the run."""
    replay_command: str | None = None
    """Without its `--rank`."""
    task_ids: tuple[int, ...] = ()
    """Slurm's number for each rank of an array script, where that is another."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Pinned(Event):
    files: dict[int, int]
    """How many each reader has, by its place in the pipeline."""
    pins: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Configured(Event):
    """What the attempts from here on do, and what they build on."""

    setup: Setup
    series: str = ""
    """The same for this stage on every night of the pipeline."""
    ancestors: dict[str, str] = field(default_factory=dict)
    """The version of each earlier stage's output, by the digest of its location in the plan."""
    logging_dir: str = ""
    """Its digest, by which a copy of the folder is told from the original."""
    shares_process: bool = False
    """The ranks run one after another in the script's process."""
    index_views: dict[str, str] = field(default_factory=dict)
    """The version of the earlier nights' files in each index folder that the ranks read, by the folder's digest."""
    log_length: int = 0
    """How many entries the log of `--only-new` had when those folders were listed."""
    revisions: dict[str, str] = field(default_factory=dict)
    """The commit at which the ranks read each dataset of the Hub, by its key."""
    allocation: Allocation | None = None
    can_skip_documents: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class Declared(Event):
    """What the user has said about the files that their own code reads and writes."""

    output_dirs: tuple[Sealed, ...] = ()
    leftovers: Leftovers = Leftovers.ALERT
    includes: tuple[Sealed, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Inspected(Event):
    """The files that these attempts left in place, as they were before any later attempt began."""

    attempts: tuple[tuple[int, int], ...]
    """Each is a rank and the number of its attempt."""
    stamps: dict[str, str] = field(default_factory=dict)
    """Of the files that their receipts name, by key."""
    found: tuple[Written, ...] = ()
    """Files that no receipt names, and that were written while these attempts ran."""
    surely_theirs: tuple[str, ...] = ()
    """The keys of those among them that no other rank can have written."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Published(Event):
    """The stage's manifest was stored or, without a version, withdrawn."""

    version: str | None = None
    verified: bool = False
    unclaimed: int = 0
    """How many of its output files are in no final receipt."""
    success_files: tuple[Sealed, ...] = ()
    """The folders that get a `_SUCCESS`, as far as this stage is concerned."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Reopened(Event):
    """Completed ranks are to run again. It is recorded before their markers are removed."""

    spans: tuple[tuple[int, int], ...]
    marked_until: float
    """Their markers up to this time no longer count."""
    whole: bool = False
    """The stage starts over, and pins its input anew."""
    request: str | None = None
    """The `--redo` that asked for it, or else why the ranks are out of date."""
    requester: str | None = None
    """The flow run, Airflow task or command that gave the `--redo`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Compared(Event):
    """The ranks that are still complete have read nothing that differs from these versions of the earlier stages."""

    ancestors: dict[str, str]


@dataclass(frozen=True, slots=True, kw_only=True)
class PassedOver(Event):
    """Stages that are out of date, and that the script no longer launches."""

    locations: tuple[Sealed, ...] = ()
    """As the plan gives them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Started(Event):
    rank: int
    attempt: int
    resources: Resources = Resources()
    old_marker: float | None = None
    """The time of a marker that was there already, and so says nothing of this attempt."""
    keeps_output: bool = False
    """What the rank completed before stays in place, as it does when a pipeline sets `skip_completed=False`."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Ended(Event):
    rank: int
    attempt: int
    result: Result
    exit_code: int | None = None
    state: str | None = None
    together: int = 1
    """The most ranks that ran at once during the attempt."""
    progress: Progress | None = None
    failed_inputs: tuple[str, ...] = ()
    """Of a command: their names in the pin, or `rank N` if it has no inputs."""
    checkpoint: CheckpointState | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Judged(Event):
    rank: int
    attempt: int
    verdict: Verdict
    decision: Decision


@dataclass(frozen=True, slots=True, kw_only=True)
class Spooled(Event):
    """Where a later supervisor finds this one's jobs: a folder for Slurm, and `kubernetes:NAMESPACE/JOB` for pods."""

    folder: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Waiting(Event):
    """Ranks wait for the cluster or, without a reason, no longer do."""

    reason: str | None
    is_stuck: bool = False
    """No rank is running."""


@dataclass(frozen=True, slots=True, kw_only=True)
class HostSeen(Event):
    """The properties of a host, for its attempts from here on."""

    host: str
    machine: dict[str, str | int]


@dataclass(frozen=True, slots=True, kw_only=True)
class Decided(Event):
    """A decision on the stage as a whole."""

    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Warned(Event):
    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Found(Event):
    """Something that the run's failures have in common."""

    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Advised(Event):
    """How the next night could be faster or cheaper."""

    text: str


@dataclass(frozen=True, slots=True, kw_only=True)
class InputDropped(Event):
    url: Redacted
    key: str
    """The digest of the real URL."""
    stamp: str | None = None
    """The file's version when it was dropped, which is empty if it was gone."""
    is_withdrawn_output: bool = False
    """An earlier stage wrote the file, and no longer does."""


@dataclass(frozen=True, slots=True, kw_only=True)
class InputRestored(Event):
    """A dropped file is read again."""

    url: Redacted
    key: str


@dataclass(frozen=True, slots=True, kw_only=True)
class SetAside(Event):
    """Files of a rank's earlier attempts were moved to the logging folder."""

    rank: int
    files: int
    names: tuple[str, ...] = ()
    """The redacted URLs that the first few had."""
    own_files: tuple[str, ...] = ()
    """The keys of those that the user's own code wrote. A later stage may have read them."""


@dataclass(frozen=True, slots=True, kw_only=True)
class OutputTaken(Event):
    """The script's own code moved, removed or rewrote output that the audit had found whole."""

    keys: tuple[str, ...]
    """The digests of the files, or of their folder if all of its files went."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Alerted(Event):
    """An alert that a later audit could not find again, since it took the pipeline or its history to see."""

    alert: Alert


@dataclass(frozen=True, slots=True, kw_only=True)
class Posted(Event):
    """The message that a Slack bot keeps up to date."""

    channel: str
    ts: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Sending(Event):
    summary: str
    """Tells one summary of a run from another."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Sent(Event):
    summary: str
    error: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Claiming(Event):
    """The stage takes only new files. That holds for its logging folder from here on."""

    state: Sealed
    """The folder of the claims."""
    night: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Submitted(Event):
    """An array script goes to Slurm. The record is repeated, with the same time, once its job is known."""

    tasks: dict[int, int]
    """The rank of each task id."""
    script: str
    limit: int | None = None
    after: int = 0
    """The latest array of the same script before this one."""
    array: str | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Closed(Event):
    """The run is over. The next invocation starts a new one, with fresh budgets."""

    outcome: str


EVENTS: dict[str, type[Event]] = {
    "opened": Opened,
    "pinned": Pinned,
    "configured": Configured,
    "declared": Declared,
    "claiming": Claiming,
    "inspected": Inspected,
    "published": Published,
    "reopened": Reopened,
    "compared": Compared,
    "passed_over": PassedOver,
    "set_aside": SetAside,
    "output_taken": OutputTaken,
    "alerted": Alerted,
    "started": Started,
    "ended": Ended,
    "judged": Judged,
    "spooled": Spooled,
    "waiting": Waiting,
    "submitted": Submitted,
    "host_seen": HostSeen,
    "decided": Decided,
    "warned": Warned,
    "input_dropped": InputDropped,
    "input_restored": InputRestored,
    "found": Found,
    "advised": Advised,
    "posted": Posted,
    "sending": Sending,
    "sent": Sent,
    "closed": Closed,
}
