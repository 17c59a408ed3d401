"""The documents that are left out, as the decisions in a stage's journal give them."""

from collections.abc import Container, Iterable

from rankmedic.journal.attempts import Attempt
from rankmedic.journal.ledger import Ledger
from rankmedic.model.culprits import Culprit, Suspect


def suspects_of(attempt: Attempt) -> tuple[Suspect, ...]:
    return attempt.ended.progress.suspects if attempt.ended and attempt.ended.progress else ()


def skips_in(ledger: Ledger, completed: Container[int], runs: Container[str]) -> dict[int, list[Suspect]]:
    """Return the skips that hold, by rank: those of these runs, and those with which a rank completed.

    A rank that never completed gets its documents back in the next run, since a bug may have been fixed by then.
    """
    found: dict[int, list[Suspect]] = {}
    for rank in sorted(ledger.ranks_with_skips):
        attempts = ledger.attempts[rank]
        last = attempts[-1]
        if (rank in completed or last.run in runs) and not ledger.reopened_since(rank, last):
            own = (a for a in attempts if a.run == last.run and not ledger.reopened_since(rank, a))
            if skipped := [each for a in own if a.judged and a.judged.decision.skips for each in suspects_of(a)]:
                found[rank] = skipped
    return found


def as_culprits(ledger: Ledger, rank: int, suspects: Iterable[Suspect]) -> list[Culprit]:
    steps = next((log.opened.steps for log in reversed(ledger.runs.values())), ())
    names = {place: step.label for place, step in enumerate(steps)}
    return [
        Culprit(
            rank=rank,
            step=names.get(each.step, f"step {each.step + 1}"),
            file=each.spans[0].file,
            index=each.spans[0].first,
            id=each.id,
            window=each.size,
        )
        for each in suspects
    ]
