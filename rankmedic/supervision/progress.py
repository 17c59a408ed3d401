"""Tells the log what happens, as it happens."""

import logging
import time

from rankmedic.journal.ledger import failures
from rankmedic.model.events import Decided, Ended, Event, Judged, Result
from rankmedic.outputs.table import plain_table
from rankmedic.supervision.site import Site
from rankmedic.text.words import count

QUIET_SECONDS = 60

log = logging.getLogger(__name__)


class Narrator:
    """One line for each failure, recovery and decision; a tally at each tenth of the stage, and each minute."""

    def __init__(self, table_interval: float) -> None:
        self._table_interval = table_interval
        self._tallied_at = self._tabled_at = time.monotonic()

    def on_event(self, site: Site, event: Event) -> None:
        if isinstance(event, Judged):
            level = logging.WARNING if event.decision.retry else logging.ERROR
            verdict = event.verdict
            log.log(level, "Rank %d: %s (%.160s). %s", event.rank, verdict.phrase, verdict.line, event.decision.reason)
        elif isinstance(event, Decided):
            log.warning("%s", event.text)
        elif isinstance(event, Ended) and event.result is Result.SUCCEEDED:
            assert site.journal
            if failed := failures(site.ledger.of_run(event.rank, site.journal.run)):
                log.info("Rank %d recovered after %s.", event.rank, count(len(failed), "retry", "retries"))
            if len(site.completed) % max(1, site.stage.world_size // 10) == 0:
                self._tally(site)

    def on_tick(self, site: Site) -> None:
        if time.monotonic() - self._tallied_at >= QUIET_SECONDS:
            self._tally(site)
        if site.journal and site.loop and 0 < self._table_interval <= time.monotonic() - self._tabled_at:
            self._tabled_at = time.monotonic()
            log.info("Steps so far:\n%s", plain_table(site.view(site.journal.run, live=True).report.steps))

    def _tally(self, site: Site) -> None:
        self._tallied_at = time.monotonic()
        running = f", {site.loop.running:,} under way" if site.loop and site.loop.running else ""
        log.info("%s of %s complete%s.", f"{len(site.completed):,}", count(site.stage.world_size, "rank"), running)
