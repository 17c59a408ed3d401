"""Decides whether a rank goes on without the documents that it failed on, or must first find them. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.skips import suspects_of
from rankmedic.model.culprits import DocumentPosition, Suspect
from rankmedic.model.events import Decision, Result
from rankmedic.model.kinds import Need, Reaction
from rankmedic.model.messages import Progress
from rankmedic.model.verdict import Verdict
from rankmedic.text.ranges import spans
from rankmedic.text.words import count

_DOCUMENT_CAUSERS = ("CODE", "DATA")
_NEVER_CAUSED_BY_A_DOCUMENT = ("MISSING_INPUT", "INPUT_VANISHED", "TOO_MANY_THREADS")
_SUDDEN_ENDS = ("STALLED", "KILLED")


@dataclass(frozen=True, slots=True)
class Allowance:
    """What the run allows a stage to skip at this moment."""

    budget: int = 0
    left: int = 0
    obstacle: str | None = None
    """Why the stage cannot skip at all."""


def since_last_skip(attempts: Sequence[Attempt]) -> Sequence[Attempt]:
    """Return the attempts after the last skip, since a rank without its bad documents has fresh budgets."""
    for place in reversed(range(len(attempts))):
        judged = attempts[place].judged
        if judged and (judged.decision.skips or judged.decision.leaves_out):
            return attempts[place + 1 :]
    return attempts


def narrowed(progress: Progress | None, earlier: Sequence[Attempt]) -> Progress | None:
    """Replace a suspected window of documents by the one in it that has already been seen to fail by itself."""
    if not (progress and progress.suspects and progress.suspects[0].size > 1):
        return progress
    window = progress.suspects[0]
    for attempt in since_last_skip(earlier):
        suspects = suspects_of(attempt)
        if suspects and suspects[0].size == 1 and suspects[0].overlaps(window):
            return replace(progress, suspects=(replace(window, spans=suspects[0].spans, id=suspects[0].id),))
    return progress


def amend_for_bad_documents(
    decision: Decision, verdict: Verdict, attempts: Sequence[Attempt], allowance: Allowance, *, others_passed: bool
) -> Decision:
    """Change the policy's decision on the last attempt, if a bad document should be searched for or skipped.

    `attempts` are those since the last skip.
    """
    last = attempts[-1]
    suspects = suspects_of(last)
    if not suspects or not _may_be_caused_by_document(verdict, suspects[0], last):
        return decision
    suspect = suspects[0]
    earlier = [each for each in attempts[:-1] if each.result is Result.FAILED]
    was_narrowed = any(each.judged and each.judged.decision.narrows for each in earlier)
    can_narrow = suspect.size > 1 and suspect.spans[0].key is not None and not was_narrowed
    if not allowance.budget or (decision.retry and verdict.phrase != "STALLED"):
        narrows = decision.retry and can_narrow and (suspect.can_try_singly or bool(allowance.budget))
        return replace(decision, narrows=narrows)

    is_repeat = bool(earlier) and any(suspect.overlaps(other) for other in suspects_of(earlier[-1]))
    is_certain = verdict.reaction is Reaction.NEVER_RETRY and not verdict.needs
    if not is_certain and not (others_passed or suspect.taken > suspect.size or verdict.needs is Need.MEMORY):
        return decision  # the step has done nothing else, so it may be a service that is down
    if reason := _why_not_skip(suspects, allowance, can_narrow=can_narrow):
        if decision.retry:
            return decision
        return replace(decision, reason=f"{decision.reason} Not skipped: {reason}")

    wait = decision.wait if decision.retry else 0
    retry = replace(decision, retry=True, wait=wait, resources=last.started.resources)
    if can_narrow:
        reason = f"Trying its {suspect.size:,} documents singly, to find the bad one."
        return replace(retry, narrows=True, reason=reason)
    if is_certain or is_repeat:
        left = f"{allowance.left - len(suspects):,} of {allowance.budget:,} left"
        return replace(retry, wait=0, skips=True, reason=f"Skipping {count(len(suspects), 'document')} ({left}).")
    if decision.retry or any(_was_a_check(each) for each in earlier):
        return decision
    return replace(retry, is_check=True, reason="One more attempt, to see whether it fails on the same document.")


def is_a_search(decision: Decision) -> bool:
    """Say whether the next attempt is part of finding or skipping a bad document."""
    return decision.skips or decision.narrows or decision.is_check


def _was_a_check(attempt: Attempt) -> bool:
    return bool(attempt.judged and attempt.judged.decision.is_check)


def _may_be_caused_by_document(verdict: Verdict, suspect: Suspect, attempt: Attempt) -> bool:
    if verdict.needs is Need.TIME:
        progress = attempt.ended.progress if attempt.ended else None
        return progress is not None and suspect.held >= progress.seconds / 2
    if verdict.phrase in _SUDDEN_ENDS or verdict.reaction is Reaction.RETRY_TO_MAX:
        return True
    is_permanent = verdict.reaction is Reaction.NEVER_RETRY
    return is_permanent and verdict.causer in _DOCUMENT_CAUSERS and verdict.phrase not in _NEVER_CAUSED_BY_A_DOCUMENT


def _why_not_skip(suspects: Sequence[Suspect], allowance: Allowance, *, can_narrow: bool) -> str | None:
    if suspects[0].spans[0].key is None:
        return "its documents come from no file, so they have no fixed position."
    if allowance.obstacle:
        return allowance.obstacle
    if len(suspects) > allowance.left:
        return f"the budget of {count(allowance.budget, 'document')} is not enough."
    if suspects[0].size > 1 and not can_narrow:
        return "no document of the batch fails by itself."
    return None


def spans_to_try(suspect: Suspect, skips: Sequence[DocumentPosition]) -> tuple[tuple[str, int, int], ...]:
    """Return a window as the key, first and last position of each stretch, less the documents that are skipped."""
    found = []
    for span in suspect.spans:
        kept = set(range(span.first, span.last + 1)) - {index for key, index in skips if key == span.key}
        found += [(str(span.key), first, last) for first, last in spans(kept)]
    return tuple(found)
