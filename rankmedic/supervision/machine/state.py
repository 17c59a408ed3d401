"""The state of a run. It holds no lease, journal or engine, and once a stage is launched only `machine` changes it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Self

from rankmedic.audit.check import Findings
from rankmedic.errors import RankmedicError
from rankmedic.journal.ledger import Ledger
from rankmedic.model.pins import Pin
from rankmedic.model.ranks import RankSet, RankTimes
from rankmedic.model.report import Outcome
from rankmedic.supervision.machine.plan import Closing, StagePlan, Wishes
from rankmedic.supervision.rules.hosts import Hosts
from rankmedic.supervision.rules.judging import Breaker
from rankmedic.supervision.rules.outages import OutageWatch
from rankmedic.supervision.rules.schedule import Schedule
from rankmedic.supervision.rules.tuning import RankTotals
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stop import Stop
from rankmedic.workloads.base import Workload
from rankmedic.workloads.launches import Launch, ScriptEnd


@dataclass(frozen=True, slots=True)
class Moment:
    steady: float
    """The time by a monotonic clock, which all waits use."""
    wall: float


class StagePhase(Enum):
    WAITING = auto()
    """The stage waits for its parents and their audits."""
    PREPARING = auto()
    RUNNING = auto()
    STOPPING = auto()
    CLOSING = auto()
    DONE = auto()


class RunPhase(Enum):
    WORKING = auto()
    AUDITING = auto()
    """The script is over, and no stage is under way."""
    CLOSING = auto()
    """The night's claims are being closed."""
    MARKING = auto()
    """The output folders get `_SUCCESS`."""
    OVER = auto()


@dataclass
class RankQueue:
    """The ranks of a stage that has an engine."""

    schedule: Schedule
    breaker: Breaker
    outlives_supervisor: bool
    hosts: Hosts = field(default_factory=Hosts)
    outages: OutageWatch = field(default_factory=OutageWatch)
    usage: RankTotals = field(default_factory=RankTotals)
    passed_since: float = 0
    """The latest start of an attempt that has succeeded."""
    unjudged: list[int] = field(default_factory=list)
    failed_earlier: set[int] = field(default_factory=set)
    """The ranks that failed under an earlier supervisor of this run, and have not run since."""
    inputs_left_out: int = 0
    """How many failed inputs have been left out under `--allow-failures`."""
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
    """Stages are numbered from 1, in the order of the launches."""
    selected: Collection[int]
    parents: Sequence[Self] = ()
    depends: Sequence[Self] = ()
    """The parents that the user named."""
    run: str = ""
    """The run's id in this folder's journal. It has a suffix if the run has launched the same folder before."""
    invocation: str = ""
    ledger: Ledger = field(default_factory=Ledger)
    markers: RankTimes = field(default_factory=RankTimes)
    completed: RankSet = field(default_factory=RankSet)
    phase: StagePhase = StagePhase.WAITING
    wait: ParentWait | None = None
    claimed: Mapping[str, Pin] = field(default_factory=dict)
    """Under `--only-new`, the files of each input that are this night's."""
    is_plan_asked: bool = False
    plan: StagePlan | None = None
    """Its final plan, once the journal has that."""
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
    def is_held_back(self) -> bool:
        """Say whether its plan cannot be carried out yet, so that even its completed ranks do not count."""
        return bool(self.plan and self.plan.obstacle)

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
        """Say whether this run has started any of the stage's ranks."""
        attempts = self.ledger.attempts
        if attempts.clean_by_run[self.run]:
            return True
        return any(own[-1].run == self.run for own in attempts.eventful.values())

    def was_verified_by(self, flow_run: str | None) -> bool:
        """Say whether an earlier try of this flow run completed the night, and the stage has not run since."""
        ledger = self.ledger
        if not (flow_run and self.is_complete and ledger.published.verified) or self.took_part:
            return False
        last_start = max(ledger.starts, default=0)
        for log in ledger.runs.values():
            closed = log.closed
            if (
                log.opened.flow_run == flow_run
                and closed
                and closed.outcome == Outcome.COMPLETE
                and closed.at >= last_start
            ):
                return True
        return False

    def ancestors(self) -> list[Self]:
        """Return the stages that this one builds on, the earliest first."""
        found: set[Self] = set()
        unvisited = list(self.parents)
        while unvisited:
            stage = unvisited.pop()
            if stage not in found:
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
    wishes: Wishes = field(default_factory=Wishes)
    night: str | None = None
    """The night's id in the log of `--only-new`."""
    closing: Closing = field(default_factory=Closing)
    phase: RunPhase = RunPhase.WORKING

    @property
    def is_over(self) -> bool:
        return self.phase is RunPhase.OVER

    @property
    def current(self) -> list[StageState]:
        return [stage for stage in self.stages if not stage.is_retired]
