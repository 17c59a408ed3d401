"""What a run would do, found without writing anything."""

from dataclasses import dataclass

from rankmedic.audit.inputs import dropped_warnings
from rankmedic.audit.staleness import rewritten_ancestor
from rankmedic.diagnosis.state import Phase, phase_of
from rankmedic.supervision.pinning import Pinner
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.supervisor import Supervisor
from rankmedic.text.redact import redact
from rankmedic.text.sealing import digest
from rankmedic.workloads.loading.process import Waiting

MAX_COMMANDS = 10_000
_CANNOT_SEE_FURTHER = (
    "The dry run stops at the script's first run(). It cannot see further, because the code after that call needs "
    "the stage's output."
)


@dataclass(frozen=True, slots=True)
class StagePreview:
    logging_dir: str
    executor: str
    world_size: int
    completed: int
    would_run: tuple[int, ...]
    given_up: tuple[int, ...]
    """Ranks that the run being resumed will not try again."""
    input_files: int | None
    """None where the input is yet to be made by an earlier stage."""
    warnings: tuple[str, ...]
    commands: tuple[str, ...] = ()
    """Those of the first `MAX_COMMANDS` ranks that would run, for a stage that is a command."""


@dataclass(frozen=True, slots=True)
class Preview:
    stages: tuple[StagePreview, ...]
    warnings: tuple[str, ...]


def preview(supervisor: Supervisor, first: Waiting) -> Preview:
    graph = supervisor.graph
    supervisor.admission.add(first)
    revision = supervisor.admission.survey(first.launch, graph.stages)
    supervisor.admission.choose_new_files(graph.stages, claim=False)
    snapshot = graph.snapshot()
    for stage, change in revision.drops:
        stage.ledger.apply(stage.run, "", change)  # in memory only
    dropped = {key for stage in graph for key in stage.ledger.drops}
    previews: dict[Stage, StagePreview] = {}
    for stage in graph:
        records, redone = snapshot[stage], revision.ranks_of(stage)
        waits = any(previews[ancestor].would_run for ancestor in stage.ancestors())
        is_stale = bool(stage.completed) and (waits or rewritten_ancestor(records, snapshot.lookup) is not None)
        ranks = [rank for rank in sorted(stage.selected) if rank not in stage.completed or rank in redone or is_stale]
        given_up = {rank for rank in ranks if phase_of(stage.ledger.of_run(rank, stage.run)) is Phase.GIVEN_UP}
        ranks = [rank for rank in ranks if rank not in given_up and not stage.has_nothing_new]
        files, warnings, commands = None, list(stage.workload.warnings), list[str]()
        if not (waits or stage.has_nothing_new):
            pins = Pinner(stage, snapshot).choose(anew=is_stale or len(redone) == stage.world_size)
            orders = [
                (each.url, pins[each.key].shares(stage.world_size))
                for each in stage.workload.inputs
                if each.key in pins
            ]
            shares = (f"{url}/{name}" for url, share_of in orders for rank in ranks for name in share_of(rank))
            files = sum(digest(url) not in dropped for url in shares)
            records.pins |= pins
            items_of = stage.workload.shares(pins.get, dropped) if ranks else stage.items_of
            commands += (line for r in ranks[:MAX_COMMANDS] for line in stage.workload.commands(r, items_of(r)))
            warnings += (alert.text for alert in snapshot.audit.check(records, stage.setup).alerts)
        warnings += dropped_warnings(stage.ledger)
        previews[stage] = StagePreview(
            logging_dir=redact(stage.folder.url),
            executor=stage.workload.kind,
            world_size=stage.world_size,
            completed=len(stage.completed),
            would_run=tuple(ranks),
            given_up=tuple(sorted(given_up)),
            input_files=files,
            warnings=tuple(warnings),
            commands=tuple(commands),
        )
    return Preview(tuple(previews.values()), (_CANNOT_SEE_FURTHER,) if graph.is_scripted else ())
