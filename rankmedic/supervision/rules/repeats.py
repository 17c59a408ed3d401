"""Decides from its repeats whether a failure of unknown cause is permanent. Pure."""

from collections.abc import Sequence
from dataclasses import replace

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.skips import suspects_of
from rankmedic.model.events import Decision, Ended
from rankmedic.model.kinds import Behavior, Reaction
from rankmedic.model.policy import Policy
from rankmedic.model.verdict import Verdict
from rankmedic.text.words import count

MAX_UNKNOWN_ATTEMPTS = 3
_LAST_WAIT = 8
"""The wait before a last attempt, as a multiple of the backoff."""


def was_under_way(attempt: Attempt) -> bool:
    """Say whether the step that failed had already handled other documents."""
    suspects = suspects_of(attempt)
    return bool(suspects) and suspects[0].taken > suspects[0].size


def repeated_at(verdict: Verdict, attempts: Sequence[Attempt]) -> str | None:
    """Return "document" or "input" if the previous failure was of the same kind, and at the same document or input."""
    last = attempts[-1]
    before = next((each for each in reversed(attempts[:-1]) if each.judged), None)
    if not (before and before.judged and before.ended and last.ended):
        return None
    if before.judged.verdict.signature != verdict.signature:
        return None
    suspects_before, suspects_now = suspects_of(before), suspects_of(last)
    if suspects_before and suspects_now:
        return "document" if suspects_before[0].overlaps(suspects_now[0]) else None
    input_before = _input_at_failure(before.ended)
    return "input" if input_before and input_before == _input_at_failure(last.ended) else None


def _input_at_failure(ended: Ended) -> tuple[str, ...] | str | None:
    if ended.failed_inputs:
        return ended.failed_inputs
    return ended.progress.input_file if ended.progress else None


def amend_for_repeats(
    verdict: Verdict, decision: Decision, attempts: Sequence[Attempt], policy: Policy, *, passed_since: float | None
) -> tuple[Verdict, Decision]:
    """Call an unknown failure permanent, or give it a last attempt.

    `passed_since` is the latest start of an attempt that succeeded, or None if no rank is complete.
    """
    failed = [each for each in attempts[:-1] if each.judged]
    failed.append(attempts[-1])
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
    wait = _LAST_WAIT * policy.backoff
    return verdict, Decision(True, reason, wait=wait, resources=failed[-1].started.resources, is_last=True)
