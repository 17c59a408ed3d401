"""Keeps Slack told of a run, and sends each of its messages once, across the deaths of its supervisors."""

import logging
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial

from rankmedic.errors import StorageError
from rankmedic.journal.ledger import NOTICE, RunLog
from rankmedic.model.events import Event, Posted, Sending, Sent, Waiting
from rankmedic.model.report import Report
from rankmedic.outputs.slack.lateness import late_from
from rankmedic.outputs.slack.message import Remark
from rankmedic.outputs.slack.notifier import Notifier, Place
from rankmedic.outputs.slack.settings import SlackSettings, When
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.narration import Listener
from rankmedic.supervision.outages import Outage
from rankmedic.supervision.reporting import is_repeat, report_of
from rankmedic.supervision.state import RunState, StageState
from rankmedic.text.words import clock, duration

HALT_NOTICE_SECONDS = 30
"""How long the breaker's notice may wait for ranks that are still running."""
WAIT_NOTICE_SECONDS = 600
UPDATE_SECONDS = (5, 60)
"""Between edits of a bot's message: at first, and at most."""
REPEAT = Remark("Possible repeat: the supervisor died while it was sending this.")

log = logging.getLogger(__name__)


class RunMessages(Listener):
    """While ranks run, Slack is spoken to from another thread, so that its waits hold up no retry."""

    def __init__(self, run: RunState, graph: StageGraph, slack: SlackSettings) -> None:
        self._run, self._graph, self._slack, self._notifier = run, graph, slack, Notifier(slack)
        self._courier = ThreadPoolExecutor(1, "rankmedic-slack")
        self._under_way: tuple[str | None, Future[str | None]] | None = None
        self._halted_at: dict[StageState, float] = {}
        self._update_at, self._shown = 0.0, object()

    def summarise(self, report: Report) -> str | None:
        """Send the summary, unless an earlier invocation has. Returns what went wrong, if anything did."""
        self._settle()
        self._courier.shutdown()
        if not self._notifier.wants(report) or (report.ok and is_repeat(self._run)):
            return None
        alerts = "".join(f" {kind}" for kind in sorted({alert.kind for alert in report.alerts}))
        summary, sent = f"{report.outcome} {report.completed}{alerts}", self._log.summaries
        if (earlier := sent.get(summary)) and earlier.error is None:
            self._record(replace(earlier, at=time.time()))
            return None
        remark = REPEAT if summary in sent and earlier is None else None
        self._record(Sending(summary=summary))
        folders = [replace(stage.folder, patience=0) for stage in self._graph.stages if stage.is_reported]
        error = self._notifier.send(report, remark, folders)
        self._record(Sent(summary=summary, error=error))
        self._settle()
        if error is None:
            log.info("Posted to Slack.")
        return error and f"Slack did not get the summary: {error}. `rankmedic slack resend` sends it again."

    @property
    def _log(self) -> RunLog:
        return self._graph.home.open_journal().ledger.runs[self._graph.home.run]

    def on_tick(self) -> None:
        if self._run.stop or (self._under_way and not self._under_way[1].done()):
            return
        self._settle()
        now, slack = time.monotonic(), self._slack
        halted = (each for each in self._run.active if each.queue and each.queue.breaker.cause and each.queue.running)
        self._halted_at = {stage: self._halted_at.get(stage, now) for stage in halted}
        late = late_from(self._log.opened.at, slack.late_after, slack.late_at)
        if now - min(self._halted_at.values(), default=now) >= HALT_NOTICE_SECONDS and self._is_new("halted"):
            words = "The breaker has halted this stage. The running ranks continue, and a summary will follow."
            self._notice("halted", Remark(words, notifies=True, must_act=True))
        elif (outage := self._long_outage()) and self._is_new(name := f"outage {outage.began}"):
            words = (
                f"Since {clock(outage.began)}, every attempt has failed with {outage.verdict.phrase} "
                f"({outage.verdict.line:.160}). The ranks wait, and resume when a probe passes."
            )
            self._notice(name, Remark(words, notifies=True))
        elif (wait := self._long_wait()) and self._is_new("waiting"):
            self._notice("waiting", Remark(f"No rank is running. They wait for {wait.reason}", notifies=True))
        elif late and time.time() >= late and self._is_new("late"):
            words = (
                f"The run is late. It is still running {duration(time.time() - self._log.opened.at)} after its start."
            )
            self._notice("late", Remark(words, notifies=True))
        elif slack.uses_bot and (slack.when is When.ALWAYS or self._notifier.place) and now >= self._update_at:
            self._update_at = now + min(UPDATE_SECONDS[0] + (now - self._run.began) / 10, UPDATE_SECONDS[1])
            report = report_of(self._run, live=True)
            if (shown := [replace(each, steps=()) for each in report.stages]) != self._shown:
                self._shown = shown
                self._dispatch(None, partial(self._notifier.progress, report))

    def _long_outage(self) -> Outage | None:
        outages = (stage.queue.outages.current for stage in self._run.active if stage.queue)
        patience = self._run.settings.policy.outage_patience
        return next((o for o in outages if o and o.is_still_failing and self._is_long(o.began, patience)), None)

    def _long_wait(self) -> Waiting | None:
        waits = (log.waiting for stage in self._run.active if (log := stage.ledger.runs.get(stage.run)))
        patience = self._run.settings.policy.scheduler_patience
        return next((each for each in waits if each and each.is_stuck and self._is_long(each.at, patience)), None)

    def _is_long(self, since: float, patience: float) -> bool:
        return time.time() - since >= min(WAIT_NOTICE_SECONDS, 20 * self._run.settings.policy.backoff, patience / 2)

    def _is_new(self, name: str) -> bool:
        return NOTICE + name not in self._log.summaries

    def _notice(self, name: str, remark: Remark) -> None:
        self._record(Sending(summary=NOTICE + name))
        self._dispatch(NOTICE + name, partial(self._notifier.send, report_of(self._run, live=True), remark))

    def _dispatch(self, summary: str | None, send: Callable[[], str | None]) -> None:
        self._under_way = summary, self._courier.submit(send)

    def _settle(self) -> None:
        """Wait for what is being sent, and bring the journal and the delivery into step."""
        if self._under_way:
            (summary, future), self._under_way = self._under_way, None
            if error := future.result():
                log.warning("Slack did not get an update: %s", error)
                self._update_at = time.monotonic() + 10 * UPDATE_SECONDS[1]
            if summary:
                self._record(Sent(summary=summary, error=error))
        place, posted = self._notifier.place, self._log.posted
        if place and not (posted and posted.ts == place.ts):
            self._record(Posted(channel=place.channel, ts=place.ts))
        elif posted and self._slack.uses_bot:
            self._notifier.place = Place(posted.channel, posted.ts)

    def _record(self, event: Event) -> None:
        with suppress(StorageError):  # the message matters more than the record of it
            self._graph.home.record(event)
