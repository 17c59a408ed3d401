"""What a run is told, apart from its pipeline."""

from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, field
from typing import Protocol

from rankmedic.diagnosis.view import StageView
from rankmedic.engines.base import EngineMaker
from rankmedic.errors import RankmedicError
from rankmedic.journal.ledger import Ledger
from rankmedic.model.engines import EngineConfig
from rankmedic.model.pins import Pin, Rewritten
from rankmedic.model.policy import LearnedBudget, Policy
from rankmedic.model.receipts import Leftovers
from rankmedic.model.report import Report
from rankmedic.model.verdict import Verdict
from rankmedic.verdicts.spec.load import load_spec
from rankmedic.verdicts.spec.model import Spec
from rankmedic.workloads.loading.process import Waiting


class EarlierNights(Protocol):
    def budget_for(self, verdict: Verdict, usual: int, larger: int, chance: float) -> LearnedBudget | None: ...

    def annotate(self, report: Report, views: Sequence[StageView]) -> Report: ...


@dataclass(frozen=True, slots=True)
class RankChoice:
    """The value of `--ranks`, or of one `--redo`."""

    text: str
    stage: str | None
    """Its number from 1, or the end of its logging folder's path."""
    ranks: frozenset[int] | None
    """None is all."""

    def only_rank(self) -> int:
        if not self.ranks or len(self.ranks) > 1:
            raise RankmedicError(f"name one rank, as in 7 or 2:7, and not {self.text}")
        return min(self.ranks)

    def names(self, number: int, url: str) -> bool:
        """Say whether it names the stage with this number and logging folder."""
        name = (self.stage or "").strip("/")
        return name == str(number) if name.isdecimal() and len(name) < 4 else f"/{url}".endswith(f"/{name}")


@dataclass(frozen=True, kw_only=True)
class Settings:
    name: str
    engine_for: Callable[[EngineConfig, Waiting], EngineMaker]
    policy: Policy = field(default_factory=Policy)
    spec: Spec = field(default_factory=load_spec)
    ranks: RankChoice | None = None
    """Run only these."""
    drop_inputs: tuple[str, ...] = ()
    redo: tuple[RankChoice, ...] = ()
    strict: bool = False
    output_dirs: tuple[str, ...] = ()
    leftovers: Leftovers | None = None
    success_file: bool = False
    only_new: str | None = None
    """The folder of the claims."""
    rewritten: Rewritten = Rewritten.ALERT
    history: EarlierNights | None = None
    find_patterns: Callable[[Ledger, Sequence[Pin], int, Set[str]], list[str]] = lambda *_: []
    """Says what the failures of a stage's runs have in common."""
    night: str | None = None
    """The scheduled date."""
    flow_run: str | None = None
    """The id of the top Prefect flow run, which stays the same when that is retried."""
    link: str | None = None
    command: str | None = None
    """The command that resumes the run."""
    replay_command: str | None = None
    """Without its `--rank`."""
