"""The skipped documents of a whole run, which share one budget and hold for every stage that reads them. Pure."""

from collections.abc import Iterable

from rankmedic.journal.skips import skips_in
from rankmedic.model.culprits import Place, Suspect
from rankmedic.supervision.skipping import Allowance
from rankmedic.supervision.state import RunState, StageState
from rankmedic.text.redact import redact

_WAY_OUT = "Fix the step, or leave the file out with --drop-input and --redo all."


def skipped_by_others(run: RunState, stage: StageState) -> tuple[Place, ...]:
    return _places(each for other in _read_before(run, stage) for own in _skips(other).values() for each in own)


def skipped_by_rank(stage: StageState, rank: int) -> tuple[Place, ...]:
    return _places(_skips(stage).get(rank, ())) if rank in stage.ledger.ranks_with_skips else ()


def allowance(run: RunState, stage: StageState) -> Allowance:
    if not (budget := run.settings.policy.skip_bad_documents):
        return Allowance()
    spent = sum(len(own) for each in run.stages for own in _skips(each).values())
    return Allowance(budget, max(0, budget - spent), _obstacle(run, stage))


def _obstacle(run: RunState, stage: StageState) -> str | None:
    if stage.workload.drops_by_position:
        return f"deduplication goes by the positions that an earlier stage recorded with it. {_WAY_OUT}"
    if not stage.workload.shards_by_file:
        return "the reader shares out documents in its own way, so others could change rank."
    for other in _read_before(run, stage):
        if not set(other.ledger.pins).isdisjoint(stage.ledger.pins):
            return redact(f"{other.url} has already read the same input with it. {_WAY_OUT}")
    return None


def _read_before(run: RunState, stage: StageState) -> list[StageState]:
    """Return the other stages that have run ranks, less those that build on this one and so run again after it."""
    begun = (each for each in run.current if each is not stage and each.ledger.configured and each.ledger.attempts)
    return [each for each in begun if each.number < stage.number or stage not in each.ancestors()]


def _skips(stage: StageState) -> dict[int, list[Suspect]]:
    return skips_in(stage.ledger, stage.completed, {stage.run})


def _places(suspects: Iterable[Suspect]) -> tuple[Place, ...]:
    return tuple(place for each in suspects if (place := each.place))
