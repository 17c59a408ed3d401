"""What can happen to a run. `model.events` has the records that some of these leave in the journal."""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field

from rankmedic.audit.check import Findings
from rankmedic.errors import RankmedicError
from rankmedic.journal.ledger import Ledger
from rankmedic.model.alerts import Alert
from rankmedic.model.events import Resources
from rankmedic.model.messages import Exit
from rankmedic.model.ranks import RankTimes
from rankmedic.model.verdict import Verdict
from rankmedic.supervision.state import OpenLaunch, StageState
from rankmedic.supervision.stop import Stop
from rankmedic.workloads.launches import ScriptEnd


@dataclass(frozen=True, slots=True)
class Launched:
    launch: OpenLaunch
    arriving: Sequence[StageState]
    """Those of its stages that are new to the run."""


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
    order: Collection[int] | None = None
    """That in which to start the ranks, if it is not their own."""
    keeps_order: bool = False
    outlives_supervisor: bool = False
    adopted: Set[int] = frozenset()


@dataclass(frozen=True, slots=True)
class Exited:
    stage: StageState
    exit: Exit
    is_complete: bool
    """Its marker is there, which can be so although it was killed."""
    together: int | None = None
    """How many ranks may have run beside it, if it was not this supervisor that started it."""
    failed_inputs: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True, kw_only=True)
class Classified:
    stage: StageState
    rank: int
    verdict: Verdict
    remedies: Mapping[bool, Resources | str] = field(default_factory=dict)
    """What the engine can give a rank that lacked something, by whether it is the rank's last try."""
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
    """What has gone wrong since its audit."""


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


RunEvent = (
    Launched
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
