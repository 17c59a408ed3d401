"""Has completed ranks run again: on request, or because their stage is stale or its markers are all gone."""

from collections.abc import Sequence, Set
from dataclasses import dataclass

from rankmedic.errors import PipelineError
from rankmedic.journal.plan import location_from
from rankmedic.model.events import Reopened, Result
from rankmedic.model.ranks import RankSet
from rankmedic.storage.layout import EXECUTOR, marker_name
from rankmedic.storage.threads import concurrently
from rankmedic.supervision.choices import named_stage
from rankmedic.supervision.graph import Snapshot, StageGraph
from rankmedic.supervision.settings import RankChoice
from rankmedic.supervision.stage import Stage
from rankmedic.text.ranges import spans
from rankmedic.text.sealing import identity, shown
from rankmedic.text.words import some

CHANGED = "changed input"
"""The request of a reopening that a command makes by itself."""


@dataclass(frozen=True, slots=True)
class Reopening:
    stage: Stage
    ranks: Set[int]
    request: str | None = None

    @property
    def is_whole(self) -> bool:
        return len(self.ranks) == self.stage.world_size and self.request != CHANGED

    def carry_out(self) -> None:
        """Record it, and then remove the markers, so that datatrove's own tools agree."""
        stage = self.stage
        stage.hold()
        marked = RankSet(rank for rank in stage.markers if rank in self.ranks)
        until = max((stage.markers[rank] for rank in marked), default=0)
        stage.record(
            Reopened(spans=tuple(spans(self.ranks)), marked_until=until, whole=self.is_whole, request=self.request)
        )
        list(concurrently(lambda rank: stage.folder.remove(marker_name(rank)), marked, stage.folder.width))
        stage.refresh()


def requested(
    redo: RankChoice, graph: StageGraph, arriving: Sequence[Stage], snapshot: Snapshot
) -> list[Reopening] | None:
    """Resolve one `--redo`, or return None if it means none of these stages. A resumed run does not repeat it."""
    done = [s for s in arriving if (log := s.ledger.runs.get(s.run)) and redo.text in log.redo_requests]
    if done and redo.ranks is not None:
        return []
    if not (meant := _stages_meant(redo, graph, arriving, snapshot)):
        return None
    for share in (stage.workload.ranks for stage in meant):
        if outside := [rank for rank in redo.ranks or () if rank not in share]:
            raise PipelineError(f"--redo names {min(outside)}, but the ranks are {share[0]}-{share[-1]}")
    for stage in (s for s in meant if s.ledger.taken and 0 < len(redo.ranks or ()) < s.world_size):
        raise PipelineError(
            f"the pipeline has moved or removed output of {stage.folder.url}, so what follows would see only these "
            f"ranks. Run the whole stage again with --redo {stage.number}:all."
        )
    return [Reopening(s, redo.ranks or RankSet(s.workload.ranks), redo.text) for s in meant if s not in done]


def starts_over(stage: Stage) -> bool:
    """Say whether ranks that once completed all run again, as they do when someone removes the markers."""
    if stage.completed or stage.took_part or len(stage.selected) < stage.world_size:
        return False
    ledger = stage.ledger
    if ledger.reopenings and all(ledger.reopened_since(rank, own[-1]) for rank, own in ledger.attempts.items()):
        return False
    return any(own[-1].result is Result.SUCCEEDED for own in ledger.attempts.values())


def missed_redo_all(stage: Stage, graph: StageGraph) -> bool:
    """Say whether a script was given `--redo all`, and failed or was stopped before it came to this stage."""
    home, plan = graph.home, graph.earlier_plan
    if home.ledger.redo_all_at is None or plan is None or stage is home or not stage.completed:
        return False
    since = (*stage.ledger.starts, *(each.at for each in stage.ledger.reopenings if each.whole))
    was_planned = location_from(home.folder, stage.folder) in (each.location for each in plan.stages)
    return was_planned and max(since, default=0) < home.ledger.redo_all_at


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


def _stages_meant(redo: RankChoice, graph: StageGraph, arriving: Sequence[Stage], snapshot: Snapshot) -> list[Stage]:
    """Without a stage, ranks mean those that an alert names, and otherwise those of the last stage."""
    if redo.stage is not None:
        return list(filter(None, [named_stage("--redo", redo, graph, arriving)]))
    if redo.ranks is None or graph.expected_stages == 1:
        return list(arriving)

    def needs_it(stage: Stage) -> bool:
        alerts = snapshot.audit.check(snapshot[stage]).alerts
        return any(alert.certain and not (redo.ranks or frozenset()).isdisjoint(alert.ranks) for alert in alerts)

    may_be_last = not graph.is_scripted or len(graph.stages) == graph.expected_stages
    return list(filter(needs_it, arriving)) or list(arriving[-1:] if may_be_last else ())
