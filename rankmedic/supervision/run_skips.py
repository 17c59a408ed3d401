"""The skipped documents of a whole run, which share one budget and hold for every stage that reads them."""

from rankmedic.journal.skips import skips_in
from rankmedic.model.culprits import Place, Suspect
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.skipping import Allowance
from rankmedic.supervision.stage import Stage
from rankmedic.text.redact import redact

_WAY_OUT = "Fix the step, or leave the file out with --drop-input and --redo all."


class RunSkips:
    def __init__(self, graph: StageGraph, stage: Stage, budget: int) -> None:
        self._graph, self._stage, self._budget = graph, stage, budget
        begun = (other for other in graph if other is not stage and other.ledger.configured)
        self._others = [other for other in begun if other.ledger.attempts and not _follows(graph, other, stage)]
        self._inherited = tuple(
            _places([each for other in self._others for own in _of(other).values() for each in own])
        )

    def of_rank(self, rank: int) -> tuple[tuple[Place, ...], int]:
        """Return the documents that a rank leaves out, and for how many more it may look if it fails again."""
        has_failed = rank in self._stage.ledger.attempts.eventful
        own = _of(self._stage).get(rank, []) if has_failed else []
        return (*self._inherited, *_places(own)), self.allowance().left if own else 0

    def allowance(self) -> Allowance:
        if not self._budget:
            return Allowance()
        spent = sum(len(own) for stage in self._graph for own in _of(stage).values())
        return Allowance(self._budget, max(0, self._budget - spent), self._obstacle())

    def _obstacle(self) -> str | None:
        stage = self._stage
        if stage.workload.drops_by_position:
            return f"deduplication goes by the positions that an earlier stage recorded with it. {_WAY_OUT}"
        if not stage.workload.shards_by_file:
            return "the reader shares out documents in its own way, so others could change rank."
        if other := next((s for s in self._others if not set(s.ledger.pins).isdisjoint(stage.ledger.pins)), None):
            return redact(f"{other.folder.url} has already read the same input with it. {_WAY_OUT}")
        return None


def _follows(graph: StageGraph, later: Stage, stage: Stage) -> bool:
    return graph.number(later) > graph.number(stage) and stage in graph.ancestors(later)


def _of(stage: Stage) -> dict[int, list[Suspect]]:
    return skips_in(stage.ledger, stage.completed, {stage.run})


def _places(suspects: list[Suspect]) -> list[Place]:
    return [place for each in suspects if (place := each.place)]
