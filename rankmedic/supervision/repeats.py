"""What a failure of unknown cause says by coming again. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.skips import suspects_of
from rankmedic.model.events import Decision
from rankmedic.model.kinds import Behavior, Reaction
from rankmedic.model.policy import Policy
from rankmedic.model.verdict import Verdict
from rankmedic.text.words import count

MAX_UNKNOWN_ATTEMPTS = 3
_LAST_WAIT = 8
"""As a multiple of the backoff."""


def was_under_way(attempt: Attempt) -> bool:
    """Say whether the step that failed had already handled other documents."""
    return any(each.taken > each.size for each in suspects_of(attempt)[:1])


def repeated_at(verdict: Verdict, attempts: Sequence[Attempt]) -> str | None:
    """Return "document" or "input" if the attempt before the last failed alike, and at the same one."""
    before, last = next((each for each in reversed(attempts[:-1]) if each.judged), None), attempts[-1]
    if not (before and before.judged and before.ended and last.ended):
        return None
    if before.judged.verdict.signature != verdict.signature:
        return None
    if pair := list(zip(suspects_of(before), suspects_of(last), strict=False))[:1]:
        return "document" if pair[0][0].overlaps(pair[0][1]) else None
    one, other = (
        each.failed_inputs or (each.progress and each.progress.input_file) for each in (before.ended, last.ended)
    )
    return "input" if one and one == other else None


def weigh(
    verdict: Verdict, decision: Decision, attempts: Sequence[Attempt], policy: Policy, *, passed_since: float | None
) -> tuple[Verdict, Decision]:
    """Call an unknown failure permanent, or give it a last attempt.

    `passed_since` is the latest start of an attempt that succeeded, or None if no rank is complete.
    """
    failed = [*(each for each in attempts[:-1] if each.judged), attempts[-1]]
    is_spent = len(failed) >= min(MAX_UNKNOWN_ATTEMPTS, policy.max_retries + 1)
    if passed_since is not None and (place := repeated_at(verdict, attempts)):
        assert failed[-2].ended
        # A service that is down fails a rank at its first document, and fails the others too.
        if is_spent or was_under_way(failed[-1]) or passed_since >= failed[-2].ended.at:
            reason = (
                f"It failed in the same way at the same {place} in {count(len(failed), 'attempt')}, "
                "while other ranks passed, so the failure is permanent."
            )
            permanent = replace(
                verdict,
                behavior=Behavior.NON_TRANSIENT,
                reaction=Reaction.NEVER_RETRY,
                reason=f"{verdict.reason} {reason}",
            )
            return permanent, Decision(False, f"Not retried, since it fails at the same {place} while others pass.")
    if decision.retry or is_spent:
        return verdict, decision
    reason = "One last attempt, when the stage is otherwise done."
    return verdict, Decision(True, reason, _LAST_WAIT * policy.backoff, failed[-1].started.resources, is_last=True)
