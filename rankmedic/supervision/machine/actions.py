"""What the state machine asks of the world. The supervisor carries out each in order, and tells what came of it."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from rankmedic.model.events import Event, Started
from rankmedic.supervision.machine.plan import Plan, StagePlan
from rankmedic.supervision.machine.state import OpenLaunch, StageState
from rankmedic.workloads.launches import LaunchResult


@dataclass(frozen=True, slots=True)
class StageAction:
    stage: StageState


@dataclass(frozen=True, slots=True)
class Store(StageAction):
    """Add a record, which the ledger already has, to the journal."""

    record: Event


@dataclass(frozen=True, slots=True)
class LookAtParent(StageAction):
    parent: StageState


@dataclass(frozen=True, slots=True)
class MakePlan:
    """Gather the facts on these stages, and ask the planner."""

    stages: Sequence[StageState]
    is_arrival: bool


@dataclass(frozen=True, slots=True)
class Claim:
    """Add the plan's claim to the log of `--only-new`, unless another night has written there meanwhile."""

    stages: Sequence[StageState]
    plan: Plan


@dataclass(frozen=True, slots=True)
class Revise(StageAction):
    """Put the plan into the journal, and only then remove markers and withdraw files."""

    plan: StagePlan


@dataclass(frozen=True, slots=True)
class Prepare(StageAction):
    """Take the lease, store the pins, start the engine, and close the attempts that a dead supervisor left open."""


@dataclass(frozen=True, slots=True)
class Submit(StageAction):
    """Put the journal into storage, and only then start these attempts."""

    attempts: Sequence[Started]


@dataclass(frozen=True, slots=True)
class Classify(StageAction):
    ranks: Sequence[int]


@dataclass(frozen=True, slots=True)
class Withdraw(StageAction):
    """Take back the attempts that have not begun."""


@dataclass(frozen=True, slots=True)
class Avoid(StageAction):
    host: str
    ranks: Set[int]
    """The ranks that failed on this host, and succeeded elsewhere."""


@dataclass(frozen=True, slots=True)
class Cancel(StageAction):
    """End the running attempts."""


@dataclass(frozen=True, slots=True)
class Close(StageAction):
    """End the engine, and merge the stats."""


@dataclass(frozen=True, slots=True)
class Audit(StageAction):
    """Move aside what earlier attempts left, audit the output, and write the manifest."""


@dataclass(frozen=True, slots=True)
class RecheckAncestors(StageAction):
    """Look for what has gone wrong with the stages before this one since their audits."""


@dataclass(frozen=True, slots=True)
class Release(StageAction):
    """Give up the lease."""


@dataclass(frozen=True, slots=True)
class Reply:
    launch: OpenLaunch
    result: LaunchResult


@dataclass(frozen=True, slots=True)
class StopScript:
    """Let no more of the script run."""


@dataclass(frozen=True, slots=True)
class CheckScript:
    """Look once more at the output of a script's stages, and store how the script ended."""


@dataclass(frozen=True, slots=True)
class CloseNight:
    """Finish the night in the log of `--only-new` if it is complete, and see where the other nights stand."""


@dataclass(frozen=True, slots=True)
class MarkFolders:
    """Write or remove `_SUCCESS` in each output folder, by the stages that write there."""


Action = MarkFolders | StageAction | MakePlan | Claim | Reply | StopScript | CheckScript | CloseNight
