"""Adds up what a night has used, over all of its runs. Pure."""

from collections.abc import Iterable

from rankmedic.journal.ledger import Ledger
from rankmedic.model.report import Outcome
from rankmedic.model.usage import Usage


def runs_of_night(ledger: Ledger, night: str | None) -> list[str]:
    """Return the runs since the last that completed under another date, since nights may share a logging folder."""
    runs = []
    for run, log in reversed(ledger.runs.items()):
        if log.opened.night != night and log.closed and log.closed.outcome == Outcome.COMPLETE:
            break
        runs.append(run)
    return runs


def usage_of(ledger: Ledger, night: str | None) -> Usage:
    runs = set(runs_of_night(ledger, night))
    total = sum((usage for run, usage in ledger.attempts.clean_usage_by_run.items() if run in runs), Usage())
    for attempts in ledger.attempts.eventful.values():
        for attempt in attempts:
            if attempt.run in runs:
                total += attempt.usage
    return total.rounded()


def seconds_before(ledgers: Iterable[Ledger], night: str | None, moment: float) -> float:
    """Return for how long supervisors had been at work on the night before this moment."""
    spans: list[tuple[float, float]] = []
    for ledger in ledgers:
        for run in runs_of_night(ledger, night):
            spans += ledger.runs[run].spans.values()
    total = counted_until = 0.0
    for first, last in sorted(spans):
        last = min(last, moment)
        total += max(0, last - max(first, counted_until))
        counted_until = max(counted_until, last)
    return total
