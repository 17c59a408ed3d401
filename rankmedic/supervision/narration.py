"""Tells the log what happens, as it happens."""

import logging
import time
from collections import defaultdict

from rankmedic.audit.check import Findings
from rankmedic.journal.ledger import failures
from rankmedic.model.events import Decided, Ended, Event, Judged, Result
from rankmedic.outputs.table import plain_table
from rankmedic.supervision.run import Run
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.views import view_of
from rankmedic.text.redact import redact
from rankmedic.text.words import count

QUIET_SECONDS = 60

log = logging.getLogger(__name__)


class Narrator:
    """Logs one line for each failure, recovery and decision; a tally at each tenth of the stage, and each minute."""

    def __init__(self, run: Run) -> None:
        self._run, self._table_interval = run, run.settings.policy.table_interval
        run.event_listeners.append(self.on_event)
        run.tick_listeners.append(self.on_tick)
        self._tallied_at: dict[Stage, float] = defaultdict(time.monotonic)
        self._tabled_at: dict[Stage, float] = defaultdict(time.monotonic)

    def on_event(self, stage: Stage, event: Event) -> None:
        if isinstance(event, Judged):
            level = logging.WARNING if event.decision.retry else logging.ERROR
            verdict = event.verdict
            text = f"Rank {event.rank}: {verdict.phrase} ({verdict.line:.160}). {event.decision.reason}"
            self._tell(stage, text, level)
        elif isinstance(event, Decided):
            self._tell(stage, event.text, logging.WARNING)
        elif isinstance(event, Ended) and event.result is Result.SUCCEEDED:
            if failed := failures(stage.ledger.of_run(event.rank, stage.run)):
                self._tell(stage, f"Rank {event.rank} recovered after {count(len(failed), 'retry', 'retries')}.")
            if len(stage.completed) % max(1, stage.world_size // 10) == 0:
                self._tally(stage)

    def on_tick(self, stage: Stage) -> None:
        if not self._run.executions[stage].is_open:
            return
        if time.monotonic() - self._tallied_at[stage] >= QUIET_SECONDS:
            self._tally(stage)
        if 0 < self._table_interval <= time.monotonic() - self._tabled_at[stage]:
            self._tabled_at[stage] = time.monotonic()
            view = view_of(stage, self._run.executions[stage], Findings(), live=True)
            self._tell(stage, f"Steps so far:\n{plain_table(view.report.steps)}")

    def _tally(self, stage: Stage) -> None:
        self._tallied_at[stage] = time.monotonic()
        loop = self._run.executions[stage].loop
        running = f", {loop.running:,} under way" if loop and loop.running else ""
        self._tell(stage, f"{len(stage.completed):,} of {count(stage.world_size, 'rank')} complete{running}.")

    def _tell(self, stage: Stage, text: str, level: int = logging.INFO) -> None:
        is_one_of_several = sum(execution.is_open for execution in self._run.executions.values()) > 1
        log.log(level, "%s%s", f"{redact(stage.folder.url)}: " * is_one_of_several, text)
