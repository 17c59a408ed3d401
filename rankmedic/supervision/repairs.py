"""Works out what an invocation changes before a stage's ranks run, and refuses what would mix two pipelines' output."""

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from rankmedic.errors import RankmedicError
from rankmedic.model.events import InputDropped, InputRestored
from rankmedic.model.ranks import RankSet
from rankmedic.supervision.choices import no_such_stage
from rankmedic.supervision.drops import resolve_drops, restorations
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.redo import CHANGED, Reopening, missed_redo_all, refuse_other_folders, requested, starts_over
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stage import Stage


@dataclass(frozen=True)
class Revision:
    reopenings: list[Reopening]
    drops: list[tuple[Stage, InputDropped | InputRestored]]
    """Changes to the files that are left out, in the order in which they are recorded."""

    def ranks_of(self, stage: Stage) -> Set[int]:
        return RankSet(rank for each in self.reopenings if each.stage is stage for rank in each.ranks)

    def dropped_among(self, stages: Iterable[Stage]) -> set[str]:
        """Return the keys of the files that are left out once it is carried out."""
        is_dropped = {key: True for stage in stages for key in stage.ledger.drops}
        is_dropped |= {change.key: isinstance(change, InputDropped) for _, change in self.drops}
        return set(filter(is_dropped.get, is_dropped))


class Repairs:
    """The values of `--redo` and `--drop-input`, each of which waits for the stage that it means."""

    def __init__(self, settings: Settings, graph: StageGraph) -> None:
        self._graph, self._redos, self._drops = graph, list(settings.redo), list(settings.drop_inputs)

    def revision_for(self, arriving: Sequence[Stage]) -> Revision:
        """Write nothing, so that a refusal leaves the folders as they were."""
        graph, snapshot, asked = self._graph, self._graph.snapshot(), list[Reopening]()
        restored: list[tuple[Stage, InputDropped | InputRestored]] = []
        for redo in list(self._redos):
            if (found := requested(redo, graph, arriving, snapshot)) is None:
                continue
            asked += found
            if redo.stage or redo.ranks:
                self._redos.remove(redo)
            else:
                restored += ((each.stage, event) for each in found for event in restorations(each.stage, snapshot))
        if graph.is_scripted:
            owed = [s for s in arriving if missed_redo_all(s, graph) and all(e.stage is not s for e in asked)]
            asked += (Reopening(stage, RankSet(stage.workload.ranks), "all") for stage in owed)
        for stage in (s for s in arriving if s.workload.follows_its_input and _was_complete(s) and not s.parents):
            if changed := RankSet(snapshot.audit.ranks_with_changed_input(snapshot[stage], _rows_of(stage))):
                asked.append(Reopening(stage, changed, CHANGED))
        anew = [s for s in arriving if starts_over(s) and not any(e.stage is s and e.is_whole for e in asked)]
        revision = Revision([*asked, *(Reopening(stage, RankSet(range(stage.world_size))) for stage in anew)], restored)
        redone = {stage: revision.ranks_of(stage) for stage in arriving}
        # A script's later code takes the output for that of the folders which it has just named.
        if graph.is_scripted or any(s.to_do or redone[s] or s.workload.refuses_other_folders for s in arriving):
            for stage in (stage for stage in arriving if stage.completed - redone[stage]):
                refuse_other_folders(stage)
        for name, stage, drop in resolve_drops(tuple(self._drops), graph, arriving, snapshot, redone):
            self._drops.remove(name)
            revision.drops.append((stage, drop))
        return revision

    def refuse_if_unused(self) -> None:
        for redo in (redo for redo in self._redos if redo.stage or redo.ranks):
            raise no_such_stage("--redo", redo, self._graph)
        for name in self._drops:
            raise RankmedicError(f"--drop-input {name}: no reader of the stage to run has such a file")


def _was_complete(stage: Stage) -> bool:
    """Say whether it was complete before it took in new inputs."""
    grown = (each.grown.growth[-1][1] for each in stage.workload.inputs if each.grown)
    return len(stage.completed) == next(grown, stage.world_size) and len(stage.selected) == stage.world_size


def _rows_of(stage: Stage) -> dict[str, Mapping[str, str]]:
    """Return the versions of the inputs that are no files, which the audit cannot list."""
    return {each.key: each.list_now().files for each in stage.workload.inputs if not stage.workload.source_folders}
