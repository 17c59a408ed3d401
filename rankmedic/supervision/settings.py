"""What a run is told, apart from its pipeline."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from typing import Protocol

from rankmedic.diagnosis.view import StageView
from rankmedic.engines.base import EngineMaker
from rankmedic.errors import PipelineError, RankmedicError
from rankmedic.journal.ledger import Ledger
from rankmedic.journal.nights import Arguments
from rankmedic.model.engines import EngineConfig
from rankmedic.model.options import RunOptions
from rankmedic.model.pins import Pin, Rewritten
from rankmedic.model.policy import LearnedBudget, Policy
from rankmedic.model.ranks import RankSet
from rankmedic.model.receipts import Leftovers
from rankmedic.model.report import Report
from rankmedic.model.verdict import Verdict
from rankmedic.text.ranges import format_ranks
from rankmedic.verdicts.spec.load import load_spec
from rankmedic.verdicts.spec.model import Spec
from rankmedic.workloads.base import Workload
from rankmedic.workloads.loading.process import Waiting


class EarlierNights(Protocol):
    def budget_for(self, verdict: Verdict, usual: int, larger: int, chance: float) -> LearnedBudget | None: ...

    def annotate(self, report: Report, views: Sequence[StageView]) -> Report: ...


@dataclass(frozen=True, slots=True)
class RankChoice:
    """The value of `--ranks`, or of one `--redo`."""

    text: str
    stage: str | None
    """The stage's number from 1, or the end of its logging folder's path."""
    ranks: frozenset[int] | None
    """None stands for all ranks."""

    def only_rank(self) -> int:
        if not self.ranks or len(self.ranks) > 1:
            raise RankmedicError(f"name one rank, as in 7 or 2:7, and not {self.text}")
        return min(self.ranks)

    def ranks_of(self, option: str, work: Workload) -> Set[int]:
        """Return the ranks that it means in this stage. Those of an array are named by their task ids."""
        if self.ranks is None:
            return RankSet(work.ranks)
        known: Mapping[int, int] | range = {task: rank for rank, task in enumerate(work.task_ids)} or work.ranks
        if outside := [number for number in self.ranks if number not in known]:
            raise PipelineError(f"{option} names {min(outside)}, but the ranks are {format_ranks(known, 10)}")
        return self.ranks if isinstance(known, range) else RankSet(known[number] for number in self.ranks)

    def names(self, number: int, url: str) -> bool:
        """Say whether it names the stage with this number and logging folder."""
        name = (self.stage or "").strip("/")
        if name.isdecimal() and len(name) < 4:
            return name == str(number)
        return f"/{url}".endswith(f"/{name}")


@dataclass(frozen=True, kw_only=True)
class Settings:
    name: str
    engine_for: Callable[[EngineConfig, Waiting], EngineMaker]
    options: RunOptions = field(default_factory=RunOptions)
    """The options as the user gave them. For those that must be parsed or resolved, use the fields below."""
    policy: Policy = field(default_factory=Policy)
    spec: Spec = field(default_factory=load_spec)
    ranks: RankChoice | None = None
    """The only ranks to run."""
    redo: tuple[RankChoice, ...] = ()
    output_dirs: tuple[str, ...] = ()
    includes: tuple[str, ...] = ()
    """The URLs of the files and folders that every stage needs."""
    variables: tuple[str, ...] = ()
    """The names that `--env` gives."""
    leftovers: Leftovers | None = None
    only_new: str | None = None
    """The folder of the claims."""
    rewritten: Rewritten = Rewritten.ALERT
    history: EarlierNights | None = None
    find_patterns: Callable[[Ledger, Sequence[Pin], int, Set[str]], list[str]] = lambda *_: []
    """Says what the failures of a stage's runs have in common."""
    night: str | None = None
    """The scheduled date."""
    arguments: Arguments | None = None
    """The arguments of this night, with which `--catch-up` can run it again."""
    is_backfill: bool = False
    judges_other_nights: bool = True
    """The run fails if any night of `only_new` is out of date. In a series of nights, only the last one does so."""
    requester: str | None = None
    """Who asked for the run: a flow run, an Airflow task or one command. Each has its `--redo` begun only once."""
    is_retry: bool = False
    """The requester is being tried again, so it does not ask anew for a redo that it has completed."""
    flow_run: str | None = None
    """The id of the top Prefect flow run, which stays the same when that is retried."""
    link: str | None = None
    command: str | None = None
    """The command that resumes the run."""
    replay_command: str | None = None
    """The command that replays a rank, without its `--rank`."""
