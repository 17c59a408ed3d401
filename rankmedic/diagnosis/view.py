"""A stage's report with the attempts behind it, for `watch` and the HTML page. Pure."""

import math
import statistics
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field

from rankmedic.journal.ledger import Ledger
from rankmedic.model.events import Result
from rankmedic.model.messages import Heartbeat
from rankmedic.model.report import StageReport

RATE_FROM_LAST = 200
"""The rate is that of so many of the latest completions."""
STRAGGLER_FACTOR = 2
MAX_STRAGGLERS = 5


@dataclass(frozen=True)
class StageView:
    report: StageReport
    ledger: Ledger
    runs: Set[str]
    """Those that the report speaks of."""
    completed: Mapping[int, float]
    """With the time at which each did."""
    heartbeats: Mapping[int, Heartbeat] = field(default_factory=dict)
    excerpts: Mapping[int, str] = field(default_factory=dict)
    """Of the failed ranks that the journal does not know."""
    launched: float = 0
    """When `executor.json` was written."""
    input_bytes: Sequence[int] = ()
    """Of each rank, while the stage runs."""

    @property
    def began(self) -> float | None:
        opened = [self.ledger.runs[run].opened.at for run in self.runs if run in self.ledger.runs]
        return min(opened) if opened else self.launched if self.launched > 0 else None


@dataclass(frozen=True, slots=True)
class Straggler:
    rank: int
    seconds: float
    host: str
    input_file: str | None


@dataclass(frozen=True, slots=True)
class Tempo:
    ranks_per_minute: float | None
    seconds_remaining: float | None
    median_seconds: float | None
    """Of the attempts that succeeded."""
    stragglers: tuple[Straggler, ...]


def tempo(view: StageView, now: float) -> Tempo:
    report = view.report
    began = min((view.ledger.runs[run].opened.at for run in view.runs if run in view.ledger.runs), default=None)
    times = sorted(at for at in view.completed.values() if began is None or at >= began - 1)
    left = len(report.running) + len(report.waiting)
    if began is not None and len(times) < RATE_FROM_LAST:
        times.insert(0, began)
    times = times[-RATE_FROM_LAST:]
    span = (now if left else times[-1]) - times[0] if len(times) > 1 else 0
    rate = (len(times) - 1) / span if span > 0 else None
    ends = (attempts[-1].ended for attempts in view.ledger.attempts.values())
    took = {end.rank: end.progress.seconds for end in ends if end and end.progress and end.result is Result.SUCCEEDED}
    median = statistics.median(took.values()) if took else None
    remaining = _by_bytes(view, took) or (left / rate if rate else 0)
    running = (view.heartbeats[rank] for rank in report.running if rank in view.heartbeats)
    slow = [
        heartbeat
        for heartbeat in running
        if median is not None and heartbeat.progress.seconds > STRAGGLER_FACTOR * median
    ]
    slow.sort(key=lambda heartbeat: -heartbeat.progress.seconds)
    return Tempo(
        ranks_per_minute=rate and round(rate * 60, 2),
        seconds_remaining=math.ceil(remaining) if remaining and left else None,
        median_seconds=median,
        stragglers=tuple(
            Straggler(b.rank, b.progress.seconds, b.progress.host, b.progress.input_file) for b in slow[:MAX_STRAGGLERS]
        ),
    )


def _by_bytes(view: StageView, took: Mapping[int, float]) -> float | None:
    """Fit the time of a rank to its bytes, and share what is left among the workers. The largest ranks run first."""
    sizes, report = view.input_bytes, view.report
    if len(sizes) != report.world_size or not took:
        return None
    known, times = [sizes[rank] for rank in took], list(took.values())
    per_byte, fixed = statistics.linear_regression(known, times) if len(set(known)) > 1 else (0, 0)
    if per_byte <= 0 or fixed < 0:
        per_byte, fixed = sum(times) / max(1, sum(known)), 0
    spent = {rank: each.progress.seconds for rank, each in view.heartbeats.items()}
    left = [max(0, fixed + per_byte * sizes[rank] - spent.get(rank, 0)) for rank in (*report.running, *report.waiting)]
    return max([sum(left) / max(1, len(report.running)), *left])
