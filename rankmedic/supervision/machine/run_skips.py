"""The skipped documents of a whole run, which share one budget and hold for every stage that reads them. Pure."""

from collections.abc import Iterable

from rankmedic.journal.skips import skips_in
from rankmedic.model.culprits import DocumentPosition, Suspect
from rankmedic.supervision.machine.state import RunState, StageState
from rankmedic.supervision.rules.skipping import Allowance
from rankmedic.text.redact import redact

_WAY_OUT = "Fix the step, or leave the file out with --drop-input and --redo all."


def skipped_by_others(run: RunState, stage: StageState) -> tuple[DocumentPosition, ...]:
    positions: list[DocumentPosition] = []
    for other in _other_readers(run, stage):
        for suspects in _skips(other).values():
            positions += _positions(suspects)
    return tuple(positions)


def skipped_by_rank(stage: StageState, rank: int) -> tuple[DocumentPosition, ...]:
    return _positions(_skips(stage).get(rank, ())) if rank in stage.ledger.ranks_with_skips else ()


def allowance(run: RunState, stage: StageState) -> Allowance:
    budget = run.settings.policy.skip_bad_documents
    if not budget:
        return Allowance()
    spent = 0
    for each in run.stages:
        spent += sum(len(suspects) for suspects in _skips(each).values())
    return Allowance(budget=budget, left=max(0, budget - spent), obstacle=obstacle_to_skipping(run, stage))


def obstacle_to_skipping(run: RunState, stage: StageState) -> str | None:
    if stage.workload.drops_by_position:
        return f"deduplication goes by the positions that an earlier stage recorded with it. {_WAY_OUT}"
    if not stage.workload.shards_by_file:
        return "the reader shares out documents in its own way, so others could change rank."
    for other in _other_readers(run, stage):
        if not set(other.ledger.pins).isdisjoint(stage.ledger.pins):
            return redact(f"{other.url} has already read the same input with it. {_WAY_OUT}")
    return None


def _other_readers(run: RunState, stage: StageState) -> list[StageState]:
    """Return the other stages that have run ranks, less those that build on this one and so run again after it."""
    begun = (each for each in run.current if each is not stage and each.ledger.configured and each.ledger.attempts)
    return [each for each in begun if each.number < stage.number or stage not in each.ancestors()]


def _skips(stage: StageState) -> dict[int, list[Suspect]]:
    return skips_in(stage.ledger, stage.completed, {stage.run})


def _positions(suspects: Iterable[Suspect]) -> tuple[DocumentPosition, ...]:
    return tuple(each.position for each in suspects if each.position)
