"""One night of one stage, in a few numbers for each kind of failure. A year of them is a year of small files."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass, replace

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import Ledger, failures
from rankmedic.model.kinds import ExitType, Reaction
from rankmedic.model.receipts import Documents
from rankmedic.model.verdict import Verdict


@dataclass(frozen=True, slots=True)
class Tally:
    """Counts ranks, each once however often it failed in this way."""

    phrase: str
    variant: str = ""
    """The signature of a failure of unknown cause, whose phrase says too little."""
    line: str = ""
    failed: int = 0
    retried: int = 0
    recovered: int = 0
    retries: int = 0
    """That the recovered ranks took, from their first such failure."""
    seconds: float = 0
    """From their first such failure to their success."""
    signature: str = ""


@dataclass(frozen=True, slots=True)
class Outcomes:
    tallies: tuple[Tally, ...]
    series: str = ""
    documents: Documents = Documents()
    """Known only if the run left the stage complete."""
    outcome: str = ""
    seconds: float | None = None
    """Both are of the whole night so far. Only the stage that holds the report has them."""
    files: Documents = Documents()
    """For a command, in place of `documents`."""


def variant_of(verdict: Verdict) -> str:
    is_unknown = verdict.reaction is Reaction.RETRY_TO_MAX or verdict.type is ExitType.UNKNOWN_FAILURE
    return verdict.signature if is_unknown else ""


def outcomes_of(ledger: Ledger, run: str, completed: Set[int]) -> Outcomes:
    totals: dict[tuple[str, str, str], Tally] = {}
    for rank in ledger.attempts.eventful:
        for own in _tallies_of_rank(ledger.of_run(rank, run), is_complete=rank in completed):
            kind = own.phrase, own.variant, own.signature
            totals[kind] = _sum(totals[kind], own) if kind in totals else own
    return Outcomes(tuple(totals.values()))


def _tallies_of_rank(attempts: Sequence[Attempt], *, is_complete: bool) -> Iterator[Tally]:
    """Yield a tally for each kind of failure that one rank met in one run."""
    judged, seen = failures(attempts), set()
    for place, failure in enumerate(judged):
        verdict, last = failure.verdict, attempts[-1]
        if (verdict.phrase, verdict.signature) in seen:
            continue
        seen.add((verdict.phrase, verdict.signature))
        tally = Tally(verdict.phrase, variant_of(verdict), verdict.line, failed=1, signature=verdict.signature)
        decisions = [later.decision for later in judged[place:] if later.verdict.phrase == verdict.phrase]
        failed_again = place + 1 < len(judged)
        if any(decision.skips for decision in decisions):
            yield tally  # its further attempts searched for a bad document, and say nothing of retries
        elif any(decision.leaves_out for decision in decisions) or not judged[-1].decision.retry:
            yield replace(tally, retried=int(failed_again))
        elif is_complete and last.ended and last.started.attempt > failure.attempt:
            seconds = round(max(0.0, last.ended.at - failure.at), 1)
            yield replace(tally, retried=1, recovered=1, retries=len(judged) - place, seconds=seconds)
        # Otherwise the run was stopped before the retry, and the rank has shown nothing yet.


def _sum(one: Tally, other: Tally) -> Tally:
    return replace(
        one,
        failed=one.failed + other.failed,
        retried=one.retried + other.retried,
        recovered=one.recovered + other.recovered,
        retries=one.retries + other.retries,
        seconds=round(one.seconds + other.seconds, 1),
    )
