"""Decides whether a rank goes on without the documents that it failed on, or must first find them. Pure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.skips import suspects_of
from rankmedic.model.culprits import Place, Suspect
from rankmedic.model.events import Decision, Result
from rankmedic.model.kinds import Need, Reaction
from rankmedic.model.messages import Progress
from rankmedic.model.verdict import Verdict
from rankmedic.text.ranges import spans
from rankmedic.text.words import count

_OF_THE_DOCUMENT = ("CODE", "DATA")
_NOT_OF_THE_DOCUMENT = ("MISSING_INPUT", "INPUT_VANISHED", "TOO_MANY_THREADS")
_SUDDEN = ("STALLED", "KILLED")
_CHECK = "One more attempt, to see whether it fails on the same document."


@dataclass(frozen=True, slots=True)
class Allowance:
    """What the run allows a stage to skip at this moment."""

    budget: int = 0
    left: int = 0
    obstacle: str | None = None
    """Why the stage cannot skip at all."""


def since_last_skip(attempts: Sequence[Attempt]) -> Sequence[Attempt]:
    """A rank without its bad documents has fresh budgets."""
    skipping = [
        place
        for place, each in enumerate(attempts)
        if (j := each.judged) and (j.decision.skips or j.decision.leaves_out)
    ]
    return attempts[skipping[-1] + 1 :] if skipping else attempts


def narrowed(progress: Progress | None, earlier: Sequence[Attempt]) -> Progress | None:
    """Put in place of a window the document of it that has already been seen to fail by itself."""
    if progress and progress.suspects and (window := progress.suspects[0]).size > 1:
        known = (each for attempt in since_last_skip(earlier) for each in suspects_of(attempt)[:1])
        if single := next((each for each in known if each.size == 1 and each.overlaps(window)), None):
            return replace(progress, suspects=(replace(window, spans=single.spans, id=single.id),))
    return progress


def reconsider(
    decision: Decision, verdict: Verdict, attempts: Sequence[Attempt], allowance: Allowance, *, others_passed: bool
) -> Decision:
    """Amend the policy's decision on the last of these attempts, which are those since the last skip."""
    suspects = suspects_of(attempts[-1])
    if not suspects or not _may_be_the_documents(verdict, suspects[0], attempts[-1]):
        return decision
    suspect, earlier = suspects[0], [each for each in attempts[:-1] if each.result is Result.FAILED]
    was_narrowed = any(each.judged and each.judged.decision.narrows for each in earlier)
    can_narrow = suspect.size > 1 and suspect.spans[0].key is not None and not was_narrowed
    if not allowance.budget or (decision.retry and verdict.phrase != "STALLED"):
        narrows = decision.retry and can_narrow and (suspect.can_try_singly or bool(allowance.budget))
        return replace(decision, narrows=narrows)
    is_repeat = any(suspect.overlaps(other) for each in earlier[-1:] for other in suspects_of(each))
    is_certain = verdict.reaction is Reaction.NEVER_RETRY and not verdict.needs
    if not is_certain and not (others_passed or suspect.taken > suspect.size or verdict.needs is Need.MEMORY):
        return decision  # the step has done nothing else, so it may be a service that is down
    if reason := _obstacle(suspects, allowance, can_narrow=can_narrow):
        return decision if decision.retry else replace(decision, reason=f"{decision.reason} Not skipped: {reason}")
    again = replace(decision, retry=True, wait=decision.wait * decision.retry, resources=attempts[-1].started.resources)
    if can_narrow:
        return replace(
            again, narrows=True, reason=f"Trying its {suspect.size:,} documents singly, to find the bad one."
        )
    if is_certain or is_repeat:
        left = f"{allowance.left - len(suspects):,} of {allowance.budget:,} left"
        return replace(again, wait=0, skips=True, reason=f"Skipping {count(len(suspects), 'document')} ({left}).")
    is_first_check = not any(_was_a_check(each) for each in earlier)
    return replace(again, reason=_CHECK) if is_first_check and not decision.retry else decision


def is_a_search(decision: Decision) -> bool:
    """Say whether the next attempt is part of finding or skipping a bad document."""
    return decision.skips or decision.narrows or decision.reason == _CHECK


def _was_a_check(attempt: Attempt) -> bool:
    return bool(attempt.judged and attempt.judged.decision.reason == _CHECK)


def _may_be_the_documents(verdict: Verdict, suspect: Suspect, attempt: Attempt) -> bool:
    if verdict.needs is Need.TIME:
        progress = attempt.ended.progress if attempt.ended else None
        return progress is not None and suspect.held >= progress.seconds / 2
    if verdict.phrase in _SUDDEN or verdict.reaction is Reaction.RETRY_TO_MAX:
        return True
    is_permanent = verdict.reaction is Reaction.NEVER_RETRY
    return is_permanent and verdict.causer in _OF_THE_DOCUMENT and verdict.phrase not in _NOT_OF_THE_DOCUMENT


def _obstacle(suspects: Sequence[Suspect], allowance: Allowance, *, can_narrow: bool) -> str | None:
    if suspects[0].spans[0].key is None:
        return "its documents come from no file, so they have no fixed position."
    if allowance.obstacle:
        return allowance.obstacle
    if len(suspects) > allowance.left:
        return f"the budget of {count(allowance.budget, 'document')} is not enough."
    if suspects[0].size > 1 and not can_narrow:
        return "no document of the batch fails by itself."
    return None


def spans_to_try(suspect: Suspect, skips: Sequence[Place]) -> tuple[tuple[str, int, int], ...]:
    """Return a window as the key, first and last position of each stretch, less the documents that are skipped."""
    found = []
    for span in suspect.spans:
        kept = set(range(span.first, span.last + 1)) - {index for key, index in skips if key == span.key}
        found += [(str(span.key), first, last) for first, last in spans(kept)]
    return tuple(found)
