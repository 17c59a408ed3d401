"""Has completed ranks run again: on request, or because their stage is stale or its markers are all gone."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass

from rankmedic.errors import PipelineError, RankmedicError
from rankmedic.model.events import Reopened, Result
from rankmedic.model.ranks import RankSet
from rankmedic.storage.layout import EXECUTOR, marker_name
from rankmedic.storage.threads import concurrently
from rankmedic.supervision.graph import Snapshot, StageGraph
from rankmedic.supervision.settings import Redo
from rankmedic.supervision.stage import Stage
from rankmedic.text.ranges import spans
from rankmedic.text.sealing import identity, shown
from rankmedic.text.words import some


@dataclass(frozen=True, slots=True)
class Reopening:
    stage: Stage
    ranks: Set[int]
    request: str | None = None

    @property
    def is_whole(self) -> bool:
        return len(self.ranks) == self.stage.world_size

    def carry_out(self) -> None:
        """Record it, and then remove the markers, so that datatrove's own tools agree."""
        stage = self.stage
        marked = RankSet(rank for rank in stage.markers if rank in self.ranks)
        until = max((stage.markers[rank] for rank in marked), default=0)
        stage.record(
            Reopened(spans=tuple(spans(self.ranks)), marked_until=until, whole=self.is_whole, request=self.request)
        )
        list(concurrently(lambda rank: stage.folder.remove(marker_name(rank)), marked, stage.folder.width))
        stage.refresh()


def requested(redos: Sequence[Redo], graph: StageGraph, snapshot: Snapshot) -> Iterator[Reopening]:
    """Resolve each `--redo`. One that this run has already carried out is not repeated when the run is resumed."""
    for redo in redos:
        done = [s for s in graph if (log := s.ledger.runs.get(s.run)) and redo.text in log.redo_requests]
        if done and redo.ranks is not None:
            continue
        for stage in (stage for stage in _stages_meant(redo, graph, snapshot) if stage not in done):
            share = stage.workload.ranks
            if outside := [rank for rank in redo.ranks or () if rank not in share]:
                raise PipelineError(f"--redo names {min(outside)}, but the ranks are {share[0]}-{share[-1]}")
            yield Reopening(stage, redo.ranks or RankSet(share), redo.text)


def starts_over(stage: Stage) -> bool:
    """Say whether ranks that once completed all run again, as they do when someone removes the markers."""
    if stage.completed or stage.took_part or len(stage.selected) < stage.world_size:
        return False
    ledger = stage.ledger
    if ledger.reopenings and all(ledger.reopened_since(rank, own[-1]) for rank, own in ledger.attempts.items()):
        return False
    return any(own[-1].result is Result.SUCCEEDED for own in ledger.attempts.values())


def refuse_other_folders(stage: Stage) -> None:
    """Refuse to mix the output of completed ranks with that of another input, or in another folder."""
    known = stage.ledger.configured
    then = known.setup if known else stage.workload.setup_in(stage.folder.read(EXECUTOR) or b"")
    if then is None:
        return
    now = stage.setup
    has_other_input = set(map(identity, then.inputs)) != set(map(identity, now.inputs))
    has_other_output = not set(map(identity, then.outputs)) <= set(map(identity, now.outputs))
    for changed, verb, before, after in (
        (has_other_input, "read", then.inputs, now.inputs),
        (has_other_output, "wrote to", then.outputs, now.outputs),
    ):
        if changed:
            folders = [some(map(shown, each), 3) or "no folder" for each in (before, after)]
            what = "input" if verb == "read" else "output"
            raise PipelineError(
                f"the {what} folder has changed: the completed ranks of {stage.folder.url} {verb} {folders[0]}, and "
                f"the pipeline now has {folders[1]}. Restore it, use a new logging_dir, or add --redo all."
            )


def _stages_meant(redo: Redo, graph: StageGraph, snapshot: Snapshot) -> list[Stage]:
    if redo.stage is not None:
        name = redo.stage.strip("/")
        numbered = [stage for number, stage in enumerate(graph, 1) if name == str(number)]
        found = numbered or [stage for stage in graph if f"/{stage.folder.url}".endswith(f"/{name}")]
        if len(found) != 1:
            stages = some(f"{number} is {stage.folder.url}" for number, stage in enumerate(graph, 1))
            raise RankmedicError(f"--redo {redo.text} must name one stage, by its number or its folder: {stages}")
        return found
    if redo.ranks is None or len(graph.stages) == 1:
        return graph.stages

    def needs_it(stage: Stage) -> bool:
        alerts = snapshot.audit.check(snapshot[stage]).alerts
        return any(alert.certain and not (redo.ranks or frozenset()).isdisjoint(alert.ranks) for alert in alerts)

    return list(filter(needs_it, graph)) or [graph.target]
