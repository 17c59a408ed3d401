"""Works out what an invocation changes before any rank runs, and refuses what would mix two pipelines' output."""

from collections.abc import Set
from dataclasses import dataclass

from rankmedic.model.events import InputDropped
from rankmedic.model.ranks import RankSet
from rankmedic.supervision.drops import resolve_drops
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.redo import Reopening, refuse_other_folders, requested, starts_over
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stage import Stage


@dataclass(frozen=True)
class Opening:
    reopenings: list[Reopening]
    drops: list[tuple[Stage, InputDropped]]

    @classmethod
    def of(cls, graph: StageGraph, settings: Settings) -> "Opening":
        """Write nothing, so that a refusal leaves the folders as they were."""
        snapshot = graph.snapshot()
        asked = list(requested(settings.redo, graph, snapshot))
        anew = [
            stage for stage in graph if starts_over(stage) and not any(e.stage is stage and e.is_whole for e in asked)
        ]
        opening = cls([*asked, *(Reopening(stage, RankSet(range(stage.world_size))) for stage in anew)], [])
        redone = {stage: opening.ranks_of(stage) for stage in graph}
        if any(stage.to_do or redone[stage] for stage in graph):
            for stage in (stage for stage in graph if stage.completed - redone[stage]):
                refuse_other_folders(stage)
        opening.drops.extend(resolve_drops(settings.drop_inputs, graph, snapshot, redone))
        return opening

    def ranks_of(self, stage: Stage) -> Set[int]:
        return RankSet(rank for each in self.reopenings if each.stage is stage for rank in each.ranks)
