"""A command's inputs that have failed for good, and those of them that `--allow-failures` lets stay so. Pure."""

from collections.abc import Iterator

from rankmedic.journal.attempts import Attempt
from rankmedic.model.events import Decision
from rankmedic.model.kinds import ExitType
from rankmedic.model.messages import State
from rankmedic.model.verdict import Verdict
from rankmedic.supervision.state import StageState
from rankmedic.text.words import count


def failed_in(attempt: Attempt) -> tuple[str, ...]:
    return attempt.ended.failed_inputs if attempt.ended else ()


def left_out(stage: StageState, rank: int) -> tuple[str, ...]:
    """Return the inputs without which a rank completes, or has completed, in the last run that tried it."""
    attempts = stage.ledger.attempts.eventful.get(rank, ())
    own = (each for each in attempts if (each.run, each.reopenings) == (attempts[-1].run, attempts[-1].reopenings))
    return tuple(name for each in own if each.judged and each.judged.decision.leaves_out for name in failed_in(each))


def given_up(stage: StageState) -> Iterator[str]:
    for rank, attempts in sorted(stage.ledger.attempts.eventful.items()):
        yield from left_out(stage, rank)
        if rank not in stage.completed and attempts[-1].judged and not attempts[-1].judged.decision.leaves_out:
            yield from failed_in(attempts[-1])


def allow(decision: Decision, verdict: Verdict, stage: StageState, last: Attempt) -> Decision:
    """Have a rank that was given up complete without its failed inputs, while the stage's allowance lasts."""
    allowed, failed = stage.workload.allowed_failures, len(failed_in(last))
    is_of_the_input = verdict.type is not ExitType.USER_STOP and last.ended and last.ended.state != State.REJECTED
    if decision.retry or not (allowed and failed and is_of_the_input):
        return decision
    current = (
        rank
        for rank, own in stage.ledger.attempts.eventful.items()
        if rank in stage.completed or own[-1].run == stage.run
    )
    spent = sum(len(left_out(stage, rank)) for rank in current)
    if spent + failed > allowed:
        return Decision(False, f"{decision.reason} That is more than the {count(allowed, 'failure')} allowed.")
    reason = f"{decision.reason} Left out, as {spent + failed:,} of the {count(allowed, 'failure')} allowed."
    return Decision(True, reason, resources=last.started.resources, leaves_out=True)
