"""Defines the records of what the logs say of a job."""

from dataclasses import dataclass, field
from enum import Enum, IntEnum, StrEnum, auto
from typing import NamedTuple

from rankmedic.analysis.condor.kinds import Kind

JobId = tuple[int, int]
Resources = tuple[tuple[str, str | float], ...]


class LogType(Enum):
    SHADOW_LOG = auto()
    EVENT_LOG = auto()


class Owner(StrEnum):
    USER = auto()
    SYSTEM = auto()
    UNKNOWN = auto()


class JobOutcome(StrEnum):
    SUCCEEDED = auto()
    FAILED = auto()
    UNFINISHED = auto()


class State(StrEnum):
    IDLE = auto()
    DELAYED = auto()
    REFUSED = auto()
    ACCEPTED = auto()
    INPUT_TRANSFER = auto()
    RUNNING = auto()
    SUSPENDED = auto()
    DISCONNECTED = auto()
    OUTPUT_TRANSFER = auto()
    RELEASED = auto()
    # The ways for a run to end. Where its lines name several, the later one in this list stands.
    EVICTED = auto()
    LEFT_QUEUE = auto()
    REQUEUED = auto()
    HELD_OR_REMOVED = auto()
    HELD = auto()
    REMOVED = auto()
    TERMINATED = auto()


class Priority(IntEnum):
    """Ranks the several lines that one failure leaves. The highest names the error."""

    SYMPTOM = auto()
    STATUS = auto()
    HINT = auto()
    REASON = auto()
    REQUEST = auto()
    VERDICT = auto()


class Cause(NamedTuple):
    kind: Kind
    owner: Owner
    priority: Priority
    detail: str  # HTCondor's own words, redacted


class Step(IntEnum):
    """Says which step in a job's life an event reports."""

    # Either log.
    SUSPENDED = auto()
    RESUMED = auto()
    DISCONNECTED = auto()
    RECONNECTED = auto()
    GAP = auto()  # stands for the entries of a job that were too many to keep
    # The ShadowLog.
    SHADOW_STARTED = auto()
    DELAYED = auto()
    REFUSED = auto()
    ACCEPTED = auto()
    TRANSFERRED = auto()
    TRANSFER_FAILED = auto()
    REMARK = auto()
    """This is any other line with a cause or an ending. It belongs to the run of the shadow that wrote it."""
    # The event log.
    SUBMITTED = auto()
    RELEASED = auto()
    INPUT_STARTED = auto()
    EXECUTING = auto()
    OUTPUT_STARTED = auto()
    REMOTE_ERROR = auto()
    EXCEPTION = auto()
    RECONNECT_FAILED = auto()
    EVICTED = auto()
    HELD = auto()
    REMOVED = auto()
    TERMINATED = auto()


class Event(NamedTuple):
    """Holds the meaning of one line or event. It has neither job nor time, so that all jobs can share it."""

    step: Step
    ending: State | None = None
    cause: Cause | None = None
    host: str | None = None
    slot: str | None = None
    resources: Resources = ()


Entry = tuple[int, Event]  # the time is in seconds on the log's own clock


@dataclass(slots=True)
class Run:
    """Records one stay on a machine, or one event in the queue such as a submission or a release."""

    start: int
    end: int
    opened_by: Step
    path: list[State] = field(default_factory=list)
    ending: State | None = None
    cause: Cause | None = None
    survived: list[tuple[int, Cause]] = field(default_factory=list)  # errors that did not end the run
    host: str | None = None
    slot: str | None = None
    resources: Resources = ()
    has_start: bool = True


class Error(NamedTuple):
    kind: Kind
    owner: Owner
    fatal: bool  # the job did not go on to exit 0
    time: int
    host: str | None
    detail: str


@dataclass(frozen=True, slots=True)
class Job:
    id: str
    outcome: JobOutcome
    states: tuple[State, ...]
    errors: tuple[Error, ...]
    runs: tuple[Run, ...]
    began_before_log: bool
    pending: bool  # waiting or running when the logs end, so its errors may yet prove harmless
