"""What can happen to a run. `model.events` has the records that some of these leave in the journal."""

from collections.abc import Collection, Sequence, Set
from dataclasses import dataclass

from rankmedic.audit.check import Findings
from rankmedic.errors import RankmedicError
from rankmedic.journal.ledger import Ledger
from rankmedic.model.alerts import Alert
from rankmedic.model.checkpoints import CheckpointState
from rankmedic.model.messages import Exit
from rankmedic.model.ranks import RankTimes
from rankmedic.model.verdict import Verdict
from rankmedic.supervision.machine.plan import Closing, Plan, StagePlan
from rankmedic.supervision.machine.state import OpenLaunch, StageState
from rankmedic.supervision.rules.policy import Remedies
from rankmedic.supervision.stop import Stop
from rankmedic.workloads.launches import ScriptEnd


@dataclass(frozen=True, slots=True)
class Launched:
    launch: OpenLaunch
    arriving: Sequence[StageState]
    """The stages of the launch that are new to the run."""


@dataclass(frozen=True, slots=True)
class Planned:
    stages: Sequence[StageState]
    plan: Plan


@dataclass(frozen=True, slots=True)
class Claimed:
    """The log of `--only-new` has the plan's claim."""

    stages: Sequence[StageState]
    plan: Plan


@dataclass(frozen=True, slots=True)
class ClaimLost:
    """Another night wrote to the log first, so the plan may no longer hold."""

    stages: Sequence[StageState]
    plan: Plan


@dataclass(frozen=True, slots=True)
class Revised:
    """The stage's journal has its part of the plan."""

    stage: StageState
    plan: StagePlan


@dataclass(frozen=True, slots=True)
class NightClosed:
    closing: Closing


@dataclass(frozen=True, slots=True)
class Surveyed:
    """The stage's folder has been read."""

    stage: StageState
    ledger: Ledger
    markers: RankTimes


@dataclass(frozen=True, slots=True)
class OthersSeen:
    """Another machine is at work on the ranks that this stage waits for."""

    stage: StageState


@dataclass(frozen=True, slots=True, kw_only=True)
class Prepared:
    """The input is pinned, and the engine is ready."""

    stage: StageState
    capacity: int
    ahead: int = 0
    pause: float = 0
    """Seconds from the end of one attempt to the start of the next."""
    order: Collection[int] | None = None
    """The start order, or None for numerical order."""
    keeps_order: bool = False
    outlives_supervisor: bool = False
    adopted: Set[int] = frozenset()


@dataclass(frozen=True, slots=True)
class Exited:
    stage: StageState
    exit: Exit
    is_complete: bool
    """The rank's marker exists. That can be so even if the attempt was killed."""
    together: int | None = None
    """For an attempt that an earlier supervisor started: how many ranks may have run at once."""
    failed_inputs: tuple[str, ...] = ()
    checkpoint: CheckpointState | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class Classified:
    stage: StageState
    rank: int
    verdict: Verdict
    remedies: Remedies | None = None
    """What the engine can give the rank, or None if the rank lacked nothing."""
    can_avoid_host: bool = False
    chance: float = 0
    """A random number from 0 to 1."""


@dataclass(frozen=True, slots=True)
class Audited:
    stage: StageState
    findings: Findings


@dataclass(frozen=True, slots=True)
class Rechecked:
    stage: StageState
    alerts: Sequence[Alert]
    """What has gone wrong since the stage's audit."""


@dataclass(frozen=True, slots=True)
class Retired:
    stage: StageState
    is_reported: bool = True


@dataclass(frozen=True, slots=True)
class ScriptEnded:
    end: ScriptEnd


@dataclass(frozen=True, slots=True)
class StopAsked:
    reason: Stop
    error: RankmedicError | None = None


@dataclass(frozen=True, slots=True)
class Tick:
    """Time has passed, and all news has been told. Only this event starts anything."""


@dataclass(frozen=True, slots=True)
class TickDuringAudit:
    """As `Tick`, but only the ranks of running stages may start, since all else may depend on the audit."""


RunEvent = (
    TickDuringAudit
    | Launched
    | Planned
    | Claimed
    | ClaimLost
    | Revised
    | NightClosed
    | Surveyed
    | OthersSeen
    | Prepared
    | Exited
    | Classified
    | Audited
    | Rechecked
    | Retired
    | ScriptEnded
    | StopAsked
    | Tick
)
