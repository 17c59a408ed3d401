"""A command's inputs that have failed for good, and those of them that `--allow-failures` lets stay so. Pure."""

from collections.abc import Iterator

from rankmedic.journal.attempts import Attempt
from rankmedic.model.events import Decision
from rankmedic.model.kinds import ExitType
from rankmedic.model.messages import State
from rankmedic.model.verdict import Verdict
from rankmedic.supervision.machine.state import StageState
from rankmedic.text.words import count


def failed_in(attempt: Attempt) -> tuple[str, ...]:
    return attempt.ended.failed_inputs if attempt.ended else ()


def left_out(stage: StageState, rank: int) -> tuple[str, ...]:
    """Return the inputs without which a rank completes, or has completed, in the last run that tried it."""
    attempts = stage.ledger.attempts.eventful.get(rank, ())
    names: list[str] = []
    for attempt in attempts:
        is_current = attempt.run == attempts[-1].run and attempt.reopenings == attempts[-1].reopenings
        if is_current and attempt.judged and attempt.judged.decision.leaves_out:
            names += failed_in(attempt)
    return tuple(names)


def given_up(stage: StageState) -> Iterator[str]:
    for rank, attempts in sorted(stage.ledger.attempts.eventful.items()):
        yield from left_out(stage, rank)
        if rank not in stage.completed and attempts[-1].judged and not attempts[-1].judged.decision.leaves_out:
            yield from failed_in(attempts[-1])


def count_left_out(stage: StageState) -> int:
    total = 0
    for rank, attempts in stage.ledger.attempts.eventful.items():
        if rank in stage.completed or attempts[-1].run == stage.run:
            total += len(left_out(stage, rank))
    return total


def leave_out_if_allowed(
    decision: Decision, verdict: Verdict, stage: StageState, last: Attempt, spent: int
) -> Decision:
    """Let a rank that was given up complete without its failed inputs, as long as `--allow-failures` permits."""
    allowed = stage.workload.allowed_failures
    failed = len(failed_in(last))
    is_of_the_input = verdict.type is not ExitType.USER_STOP and last.ended and last.ended.state != State.REJECTED
    if decision.retry or not (allowed and failed and is_of_the_input):
        return decision
    if spent + failed > allowed:
        return Decision(False, f"{decision.reason} That is more than the {count(allowed, 'failure')} allowed.")
    reason = f"{decision.reason} Left out, as {spent + failed:,} of the {count(allowed, 'failure')} allowed."
    return Decision(True, reason, resources=last.started.resources, leaves_out=True)
