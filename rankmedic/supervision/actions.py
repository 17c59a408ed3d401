"""What the state machine asks of the world. The supervisor carries out each in order, and tells what came of it."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from rankmedic.model.events import Event, Started
from rankmedic.supervision.state import OpenLaunch, StageState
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
class Prepare(StageAction):
    """Take the lease, pin the input, start the engine, and close the attempts that a dead supervisor left open."""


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
    """Those that failed on it, and succeeded elsewhere."""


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


Action = StageAction | Reply | StopScript
