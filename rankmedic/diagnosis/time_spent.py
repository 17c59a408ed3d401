"""Says where the time of a slow night went. Pure."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from enum import Enum, auto

from rankmedic.diagnosis.usage import runs_of_night
from rankmedic.diagnosis.view import STRAGGLER_FACTOR, StageView
from rankmedic.journal.attempts import Attempt
from rankmedic.model.events import Result
from rankmedic.model.report import Report
from rankmedic.text.words import duration

SLOW_FACTOR = 1.5
NOTICEABLE_SECONDS = 5
MAX_RANKS = 200_000
"""The attempts of a larger night would take too much memory to sort."""


class _Activity(Enum):
    """A moment counts for the first of these that is going on."""

    WORK = auto()
    STRAGGLER = auto()
    QUEUE = auto()
    RETRY = auto()


def time_spent(report: Report, views: Sequence[StageView]) -> str | None:
    """A night is slow if it took much longer than usual, or if most of it went to waits, stragglers and retries."""
    if not report.seconds or report.seconds < NOTICEABLE_SECONDS or report.world_size > MAX_RANKS or report.is_idle:
        return None
    parts: dict[str, float] = defaultdict(float)
    delays = 0.0
    for view in views:
        attempts = _attempts_of_night(view, report.night)
        straggler = _straggler(attempts)
        for activity, seconds in _seconds_by_activity(attempts, straggler).items():
            parts[_describe(activity, view, straggler, has_stages=len(views) > 1)] += seconds
            delays += 0 if activity is _Activity.WORK else seconds
    parts["what lies between the ranks (the script, start-up and audits)"] = report.seconds - sum(parts.values())

    usual = report.usual_seconds
    is_unusual = usual is not None and report.seconds >= max(SLOW_FACTOR * usual, usual + NOTICEABLE_SECONDS)
    if not is_unusual and delays < max(report.seconds / 2, NOTICEABLE_SECONDS):
        return None
    largest = [(what, seconds) for what, seconds in parts.items() if seconds >= report.seconds / 10]
    largest = sorted(largest, key=lambda part: -part[1])[:3]
    shares = "; ".join(f"{duration(seconds)} to {what}" for what, seconds in largest)
    against = f", against the usual {duration(usual)}" if usual and is_unusual else ""
    return f"The night took {duration(report.seconds)}{against}. Most of it went as follows: {shares}."


def _attempts_of_night(view: StageView, night: str | None) -> list[Sequence[Attempt]]:
    runs = set(runs_of_night(view.ledger, night))
    by_rank = ([each for each in attempts if each.run in runs] for attempts in view.ledger.attempts.values())
    return [attempts for attempts in by_rank if attempts]


def _straggler(by_rank: Sequence[Sequence[Attempt]]) -> int | None:
    """Return the rank that took much longer than the others, if one did."""
    seconds = {}
    for attempts in by_rank:
        ended = attempts[-1].ended
        if ended and ended.progress and ended.result is Result.SUCCEEDED and ended.together > 1:
            seconds[ended.rank] = ended.progress.seconds
    if len(seconds) < 2:
        return None
    slowest = max(seconds, key=seconds.__getitem__)
    longest = seconds.pop(slowest)
    return slowest if longest > STRAGGLER_FACTOR * statistics.median(seconds.values()) else None


def _seconds_by_activity(by_rank: Sequence[Sequence[Attempt]], straggler: int | None) -> dict[_Activity, float]:
    changes = []
    for attempts in by_rank:
        for activity, start, end in _spans(attempts, straggler):
            changes += [(start, activity.value, 1), (max(start, end), activity.value, -1)]
    totals: dict[_Activity, float] = {}
    going_on: Counter[int] = Counter()
    since = 0.0
    for moment, value, change in sorted(changes):
        if current := next((each for each in _Activity if going_on[each.value] > 0), None):
            totals[current] = totals.get(current, 0) + moment - since
        going_on[value] += change
        since = moment
    return totals


def _spans(attempts: Sequence[Attempt], straggler: int | None) -> Iterator[tuple[_Activity, float, float]]:
    before: Attempt | None = None
    for attempt in attempts:
        if before and before.ended and before.invocation == attempt.started_in:
            yield _Activity.RETRY, before.ended.at, attempt.started.at
        if attempt.ended and (progress := attempt.ended.progress):
            began = attempt.started.at + attempt.usage.queue_seconds
            yield _Activity.QUEUE, attempt.started.at, began
            if attempt.result is not Result.SUCCEEDED:
                activity = _Activity.RETRY
            else:
                activity = _Activity.STRAGGLER if attempt.started.rank == straggler else _Activity.WORK
            yield activity, began, began + progress.seconds
        before = attempt


def _describe(activity: _Activity, view: StageView, straggler: int | None, *, has_stages: bool) -> str:
    stage = view.report
    where = f" in {stage.logging_dir.rpartition('/')[2]}" if has_stages else ""
    if activity is _Activity.QUEUE:
        return "waiting for the cluster"
    if activity is _Activity.RETRY:
        return "failed attempts and the waits for their retries"
    if activity is _Activity.STRAGGLER and straggler is not None:
        return f"a straggler, {view.ledger.numbering.name([straggler])}{where}, which ran alone"
    slowest = next((row for row in stage.steps if row.bottleneck), None)
    if slowest is None:
        return f"the ranks' own work{where}"
    return f"the ranks' own work{where}, mostly in the step {slowest.node if slowest.node.isascii() else slowest.cls}"
