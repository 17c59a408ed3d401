"""What a server is told, and what it reports."""

import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

HEARTBEAT_SECONDS = 5.0


@dataclass(frozen=True, slots=True)
class PipelineSource:
    """Where a pipeline was defined."""

    module: str
    path: str
    name: str
    search_path: str
    """The folder that its own imports are found in."""


@dataclass(frozen=True, slots=True)
class Job:
    """What all attempts of a stage share."""

    executor: bytes = field(repr=False)
    steps: int
    source: PipelineSource
    import_source: bool
    """Import the pipeline's file in each rank first, as the workers of datatrove's own pool do."""
    preload: tuple[str, ...] = ()
    step_classes: tuple[str, ...] = ()
    stall_timeout: float | None = None
    rank_timeout: float | None = None
    start_delay: float = 0
    """The longest that `randomize_start_duration` lets a healthy rank sleep."""
    requeue_signals: tuple[int, ...] = ()
    """By these a scheduler asks the rank to make way."""
    environment: Mapping[str, str | None] = field(default_factory=dict, repr=False)
    """What a storage block sets, or with None unsets."""
    python: tuple[int, int] = field(default_factory=lambda: sys.version_info[:2])


@dataclass(frozen=True, slots=True)
class Start:
    rank: int
    attempt: int
    tag: str
    """Logged by the rank, to tell its log from any other attempt's."""
    shards: Mapping[int, tuple[str, ...] | None] = field(default_factory=dict)
    """The pinned files of each reader, by its place in the pipeline. None where the reader found no file at all."""
    node_rank: int = -1
    timeout: float | None = None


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
    """What the probe knows of an attempt. Its text is redacted."""

    host: str
    pid: int
    started: float
    seconds: float
    input_file: str | None = None
    files_opened: int = 0
    files_total: int | None = None
    steps: tuple[StepCount, ...] = ()
    peak_memory: int = 0
    outputs: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    """Input files of which the reader dropped corrupt parts."""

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
    STOPPED = "STOPPED"
    KILLED_AT_SAME_POINT = "KILLED_AT_SAME_POINT"
    CANCELLED = "CANCELLED"
    REJECTED = "REJECTED"
    REQUEUED = "REQUEUED"
    NOT_STARTED = "NOT_STARTED"
    """The job ran, and ended before the probe could begin a rank."""
    WITHDRAWN = "WITHDRAWN"
    """It never began, through no fault of its own, and so does not count as an attempt."""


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
    """Cleaned and redacted."""
    machine: Mapping[str, str | int] = field(default_factory=dict)
