"""Tells the log what happens, as it happens."""

import logging
import time

from rankmedic.journal.ledger import failures
from rankmedic.model.events import Decided, Ended, Event, Judged, Result
from rankmedic.outputs.table import plain_table
from rankmedic.supervision.run import Run
from rankmedic.supervision.stage import Stage
from rankmedic.text.words import count

QUIET_SECONDS = 60

log = logging.getLogger(__name__)


class Narrator:
    """Logs one line for each failure, recovery and decision; a tally at each tenth of the stage, and each minute."""

    def __init__(self, run: Run) -> None:
        self._run, self._table_interval = run, run.settings.policy.table_interval
        run.event_listeners.append(self.on_event)
        run.tick_listeners.append(self.on_tick)
        self._tallied_at = self._tabled_at = time.monotonic()

    def on_event(self, stage: Stage, event: Event) -> None:
        if isinstance(event, Judged):
            level = logging.WARNING if event.decision.retry else logging.ERROR
            verdict = event.verdict
            log.log(level, "Rank %d: %s (%.160s). %s", event.rank, verdict.phrase, verdict.line, event.decision.reason)
        elif isinstance(event, Decided):
            log.warning("%s", event.text)
        elif isinstance(event, Ended) and event.result is Result.SUCCEEDED:
            if failed := failures(stage.ledger.of_run(event.rank, stage.run)):
                log.info("Rank %d recovered after %s.", event.rank, count(len(failed), "retry", "retries"))
            if len(stage.completed) % max(1, stage.world_size // 10) == 0:
                self._tally(stage)

    def on_tick(self, stage: Stage) -> None:
        if time.monotonic() - self._tallied_at >= QUIET_SECONDS:
            self._tally(stage)
        if self._run.executions[stage].loop and 0 < self._table_interval <= time.monotonic() - self._tabled_at:
            self._tabled_at = time.monotonic()
            view = self._run.views(live=True)[self._run.graph.stages.index(stage)]
            log.info("Steps so far:\n%s", plain_table(view.report.steps))

    def _tally(self, stage: Stage) -> None:
        self._tallied_at = time.monotonic()
        loop = self._run.executions[stage].loop
        running = f", {loop.running:,} under way" if loop and loop.running else ""
        log.info("%s of %s complete%s.", f"{len(stage.completed):,}", count(stage.world_size, "rank"), running)
