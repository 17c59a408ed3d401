"""The step table of a run that we did not launch, as far as datatrove's `stats/` gives it."""

import json
from collections import Counter
from collections.abc import Iterable
from typing import Any

from rankmedic.diagnosis.steps import with_bottleneck
from rankmedic.model.messages import StepStatus
from rankmedic.model.report import StepRow
from rankmedic.storage.folder import Folder
from rankmedic.storage.layout import stats_name
from rankmedic.storage.threads import concurrently
from rankmedic.text.clean import printable
from rankmedic.text.redact import redact

WHAT_IS_MISSING = (
    "The step table comes from stats/, so it covers only completed ranks, and lacks classes, queues, plain functions "
    "and the time of steps that do not call track_time. One of those may be the real bottleneck."
)


class StatsReader:
    """Reads each rank's file once."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._read: set[int] = set()
        self._sums: dict[tuple[int, str], Counter[str]] = {}

    def steps(self, completed: Iterable[int], status: StepStatus) -> tuple[StepRow, ...]:
        new = set(completed) - self._read
        for data in concurrently(lambda rank: self._folder.read(stats_name(rank)), new, self._folder.width):
            try:
                steps = [(str(step["name"]), _totals(step)) for step in json.loads(data or "[]")]
            except (ValueError, LookupError, TypeError, AttributeError):
                continue
            for place, (name, totals) in enumerate(steps):
                self._sums.setdefault((place, name), Counter()).update(totals)
        self._read |= new
        rows: list[StepRow] = []
        for (place, name), sums in sorted(self._sums.items()):
            is_reader, is_last = "READER" in name, place == max(self._sums)[0]
            arrived = rows[-1].sent if rows else 0 if is_reader else None
            received = sums.get("total", arrived)
            sent = sums["documents"] if is_reader else sums["forwarded"] if {"forwarded", "dropped"} & {*sums} else None
            passes_all = sent is None and "WRITER" in name
            rows.append(
                StepRow(
                    node=redact(printable(name.partition(": ")[2] or name)),
                    cls=None,
                    received=received,
                    sent=0 if is_last else received if passes_all else sent,
                    queued=None,
                    status=status,
                    seconds=sums["microseconds"] / 1e6 or None,
                )
            )
        return with_bottleneck(rows)


def _totals(step: dict[str, Any]) -> dict[str, int]:
    """datatrove writes a metric as a bare number where its total says it all."""

    def total(metric: Any) -> float:
        return float(metric["total"] if isinstance(metric, dict) else metric)

    counts = {
        name: int(total(m))
        for name, m in step["stats"].items()
        if name in ("total", "documents", "forwarded", "dropped")
    }
    return counts | {"microseconds": int(total(step["time_stats"]) * 1e6)}
