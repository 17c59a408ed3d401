"""What a run is told, apart from its pipeline."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from rankmedic.analysis.history.record import History
from rankmedic.model.policy import Policy
from rankmedic.verdicts.spec.load import load_spec
from rankmedic.verdicts.spec.model import Spec


@dataclass(frozen=True, kw_only=True)
class Settings:
    policy: Policy = field(default_factory=Policy)
    spec: Spec = field(default_factory=load_spec)
    ranks: frozenset[int] | None = None
    """Of the named stage, run only these."""
    drop_inputs: tuple[str, ...] = ()
    history: History | None = None
    s3: Callable[[], Mapping[str, str | None]] = dict
    """The variables, as of now, of a storage block, for nodes that do not inherit this process's environment."""
    name: str | None = None
    command: str | None = None
    """What the report tells a person to run to go on."""
