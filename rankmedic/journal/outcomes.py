"""One night of one stage, in a few numbers for each kind of failure. A year of them is a year of small files."""

from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass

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
    """Of the whole run. Only the stage that holds the report has it."""


def variant_of(verdict: Verdict) -> str:
    is_unknown = verdict.reaction is Reaction.RETRY_TO_MAX or verdict.type is ExitType.UNKNOWN_FAILURE
    return verdict.signature if is_unknown else ""


def outcomes_of(ledger: Ledger, run: str, completed: Set[int]) -> Outcomes:
    episodes: dict[tuple[str, str, str], list[tuple[bool, bool, int, float]]] = defaultdict(list)
    lines: dict[tuple[str, str, str], str] = {}
    for rank in ledger.attempts.eventful:
        attempts = ledger.of_run(rank, run)
        judged, last, met = failures(attempts), attempts[-1] if attempts else None, set()
        for place, failure in enumerate(judged):
            kind = failure.verdict.phrase, variant_of(failure.verdict), failure.verdict.signature
            if kind in met or last is None:
                continue
            met.add(kind)
            lines.setdefault(kind, failure.verdict.line)
            if any(
                later.decision.skips or later.decision.leaves_out
                for later in judged[place:]
                if later.verdict.phrase == kind[0]
            ):
                episodes[kind].append((False, False, 0, 0))  # leaving a document out says nothing of retries
                continue
            recovered = rank in completed and last.started.attempt > failure.attempt
            # A rank whose run was stopped with its retry still to come has shown nothing yet.
            concluded = recovered or not judged[-1].decision.retry
            seconds = max(0.0, last.ended.at - failure.at) if recovered and last.ended else 0
            retried = concluded and (recovered or place + 1 < len(judged))
            if concluded:
                episodes[kind].append((retried, recovered, (len(judged) - place) * recovered, seconds))
    tallies = []
    for kind, each in episodes.items():
        retried_ranks, recovered_ranks, retries, total = map(sum, zip(*each, strict=True))
        figures = len(each), retried_ranks, recovered_ranks, retries, round(total, 1)
        tallies.append(Tally(*kind[:2], lines[kind], *figures, signature=kind[2]))
    return Outcomes(tuple(tallies))
