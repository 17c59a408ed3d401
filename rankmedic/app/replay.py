"""Finds the stage and the document that `rankmedic replay` means."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from rankmedic.errors import RankmedicError
from rankmedic.journal.skips import as_culprits, suspects_of
from rankmedic.journal.store import read_ledger
from rankmedic.model.culprits import Culprit, Suspect
from rankmedic.runner.inside.orders import RankRunner
from rankmedic.runner.shared.meter import Meter
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import read_launch, read_markers
from rankmedic.supervision.settings import RankChoice
from rankmedic.workloads.base import Workload
from rankmedic.workloads.launches import Answer, Launch, LaunchResult, Pipeline, ScriptEnd
from rankmedic.workloads.loading.link import Link
from rankmedic.workloads.loading.load import execute


@dataclass(frozen=True)
class Failure:
    executor: Any
    suspect: Suspect
    culprit: Culprit

    def replay(self) -> int:
        """Run its documents through the steps, here and without output. Return how many were found and passed."""
        from rankmedic.workloads.datatrove.replay import try_singly

        steps, spans = self.executor.pipeline, [(span.key, span.first, span.last) for span in self.suspect.spans]
        failed = min(self.suspect.step, len(steps) - 1)
        return try_singly(steps, failed, spans, self.culprit.rank, self.executor.world_size, Meter(len(steps)))


class _Search(Link):
    """Stands in for a supervisor: it passes the complete stages, and acts at the one that has the failure."""

    def __init__(self, choice: RankChoice, act: Callable[[Failure | RankmedicError], NoReturn]) -> None:
        self._choice, self._act, self._rank, self._count = choice, act, choice.only_rank(), 0

    def launch(self, launch: Launch, runners: Mapping[str, RankRunner], works: Mapping[str, Any]) -> Answer:
        is_complete = True
        for key, work in ((each.key, each.work) for each in launch.stages if each.work):
            self._count += 1
            if isinstance(work, Workload):
                folder = Folder.on(work.folder.fs, work.folder.root)
                markers = read_markers(folder, work.world_size)
                is_complete &= len(markers) == work.world_size
                if not self._choice.stage or self._choice.names(self._count, folder.url):
                    self._look_in(folder, works[key], is_complete=self._rank in markers)
            else:
                folder = Folder.open(str(work.logging_dir))
                known = read_launch(folder)
                is_complete &= bool(known and len(read_markers(folder, known.world_size)) == known.world_size)
        if launch.blocks and not is_complete:
            self.end(ScriptEnd())
        return Answer(LaunchResult.COMPLETED if launch.blocks else LaunchResult.SUBMITTED, folder.read("stats.json"))

    def end(self, end: ScriptEnd) -> NoReturn:
        self.refuse(RankmedicError(f"the journal names no document that rank {self._choice.text} failed on"))

    def refuse(self, error: RankmedicError) -> NoReturn:
        self._act(error)

    def _look_in(self, folder: Folder, executor: Any, *, is_complete: bool) -> None:
        ledger = read_ledger(folder)
        # Of a rank that completed, only a document that it skipped is of interest.
        attempts = reversed(ledger.attempts.get(self._rank, ()))
        failed = (each for each in attempts if each.judged and (not is_complete or each.judged.decision.skips))
        if suspects := next(filter(None, map(suspects_of, failed)), None):
            self._act(Failure(executor, suspects[0], as_culprits(ledger, self._rank, suspects)[0]))


def find_failure(
    pipeline: Pipeline, choice: RankChoice, act: Callable[[Failure | RankmedicError], NoReturn]
) -> NoReturn:
    """Execute the pipeline in this process, up to the launch that is meant. A script's code between stages runs.

    `act` must end the process, since no `except` or `finally` of the script's may run.
    """
    search = _Search(choice, act)
    search.end(execute(pipeline, search))
