"""The state of a run. Once a stage has been launched, only `machine.handle` changes it."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Self

from rankmedic.audit.check import Findings
from rankmedic.errors import RankmedicError
from rankmedic.journal.ledger import Ledger
from rankmedic.model.ranks import RankSet, RankTimes
from rankmedic.model.report import Outcome
from rankmedic.supervision.hosts import Hosts
from rankmedic.supervision.judging import Breaker
from rankmedic.supervision.outages import OutageWatch
from rankmedic.supervision.schedule import Schedule
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stop import Stop
from rankmedic.supervision.tuning import Usage
from rankmedic.workloads.base import Workload
from rankmedic.workloads.launches import Launch, ScriptEnd


@dataclass(frozen=True, slots=True)
class Moment:
    steady: float
    """By a clock that is never set. Waits go by it."""
    wall: float


class StagePhase(Enum):
    WAITING = auto()
    """For its parents, and their audits."""
    PREPARING = auto()
    RUNNING = auto()
    STOPPING = auto()
    CLOSING = auto()
    DONE = auto()


@dataclass
class RankQueue:
    """The ranks of a stage that has an engine."""

    schedule: Schedule
    breaker: Breaker
    outlives_supervisor: bool
    hosts: Hosts = field(default_factory=Hosts)
    outages: OutageWatch = field(default_factory=OutageWatch)
    usage: Usage = field(default_factory=Usage)
    passed_since: float = 0
    """The latest start of an attempt that has succeeded."""
    unjudged: list[int] = field(default_factory=list)
    failed_earlier: set[int] = field(default_factory=set)
    """The ranks that failed under an earlier supervisor of this run, and have not run since."""
    cannot_go_on: str | None = None
    """Why the script's process can run no more ranks."""

    @property
    def running(self) -> int:
        return len(self.schedule.running)

    @property
    def is_halted(self) -> bool:
        return bool(self.breaker.cause or self.cannot_go_on)


@dataclass
class ParentWait:
    """A wait for the ranks of a parent that other machines run."""

    parent: "StageState"
    since: float
    covered_at: float
    """When another machine was last seen at work on them."""
    look_at: float


@dataclass(eq=False, kw_only=True)
class StageState:
    workload: Workload
    number: int
    """From 1, in the order of the launches."""
    selected: Collection[int]
    parents: Sequence[Self] = ()
    run: str = ""
    """The run's id in this folder's journal. It has a suffix if the run has launched the same folder before."""
    invocation: str = ""
    ledger: Ledger = field(default_factory=Ledger)
    markers: RankTimes = field(default_factory=RankTimes)
    completed: RankSet = field(default_factory=RankSet)
    phase: StagePhase = StagePhase.WAITING
    wait: ParentWait | None = None
    blocked: str | None = None
    """Why the stage was not started."""
    queue: RankQueue | None = None
    findings: Findings | None = None
    is_audit_asked: bool = False
    are_ancestors_rechecked: bool = False
    has_nothing_new: bool = False
    """Under `--only-new`, no input is left for it. It then counts as a stage of no ranks."""
    is_retired: bool = False
    """The script has removed its logging folder, or has launched that folder again."""
    is_reported: bool = True

    @property
    def world_size(self) -> int:
        return 0 if self.has_nothing_new else self.workload.world_size

    @property
    def url(self) -> str:
        return self.workload.folder.url

    @property
    def is_complete(self) -> bool:
        return len(self.completed) == self.world_size

    @property
    def is_shared(self) -> bool:
        """Say whether other machines run some of its ranks."""
        return len(self.workload.ranks) < self.world_size

    @property
    def has_done_its_share(self) -> bool:
        return self.is_complete or all(rank in self.completed for rank in self.workload.ranks)

    @property
    def is_wrong(self) -> bool:
        return bool(self.findings and self.findings.is_wrong)

    @property
    def left_open(self) -> set[int]:
        """The ranks whose last attempt has not ended, as a dead supervisor leaves them."""
        return {each.rank for each in self.ledger.attempts.unended() if each.rank in self.selected}

    @property
    def to_do(self) -> RankSet:
        if self.has_nothing_new:
            return RankSet()
        left_open = self.left_open
        return RankSet(rank for rank in self.selected if rank not in self.completed or rank in left_open)

    @property
    def took_part(self) -> bool:
        attempts = self.ledger.attempts
        return bool(attempts.clean_by_run[self.run]) or any(
            own[-1].run == self.run for own in attempts.eventful.values()
        )

    def was_verified_by(self, flow_run: str | None) -> bool:
        """Say whether an earlier try of this flow run completed the night, and the stage has not run since."""
        ledger = self.ledger
        ours = (log for log in ledger.runs.values() if flow_run and log.opened.flow_run == flow_run)
        began = max(ledger.starts, default=0)
        is_current = self.is_complete and ledger.published.verified and not self.took_part
        return is_current and any(
            log.closed and log.closed.outcome == Outcome.COMPLETE and log.closed.at >= began for log in ours
        )

    def ancestors(self) -> list[Self]:
        """Return the stages that this one builds on, the earliest first."""
        found, unvisited = set[Self](), list(self.parents)
        while unvisited:
            if (stage := unvisited.pop()) not in found:
                found.add(stage)
                unvisited += stage.parents
        return sorted((stage for stage in found if not stage.is_retired), key=lambda stage: stage.number)


@dataclass(frozen=True, eq=False)
class OpenLaunch:
    """A launch that the script waits for an answer to."""

    launch: Launch
    stages: Sequence[StageState]


@dataclass(eq=False)
class RunState:
    settings: Settings
    began: float
    is_scripted: bool
    has_finished_before: bool = False
    """An earlier run of the script got to its end."""
    stages: list[StageState] = field(default_factory=list)
    """Parents come first."""
    active: list[StageState] = field(default_factory=list)
    """The stages that are not done."""
    launches: list[OpenLaunch] = field(default_factory=list)
    last_completed: StageState | None = None
    """The latest stage that the script has waited for."""
    script_end: ScriptEnd | None = None
    is_script_stopped: bool = False
    stop: Stop | None = None
    error: RankmedicError | None = None
    is_over: bool = False

    @property
    def current(self) -> list[StageState]:
        return [stage for stage in self.stages if not stage.is_retired]
