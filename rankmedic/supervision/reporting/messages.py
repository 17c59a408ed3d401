"""Sends the notices and the summary of a run, each once, even if its supervisor is restarted."""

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
from rankmedic.model.report import Report, StageReport
from rankmedic.outputs.lateness import late_from
from rankmedic.outputs.notify.notifier import Notifier
from rankmedic.outputs.notify.recipients import Recipients
from rankmedic.outputs.slack.poster import PostedMessage
from rankmedic.outputs.timing import Remark, When
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.machine.state import RunState, StageState
from rankmedic.supervision.reporting.narration import Listener
from rankmedic.supervision.reporting.report import is_repeat, report_of
from rankmedic.supervision.rules.outages import Outage
from rankmedic.text.words import clock, duration

HALT_NOTICE_SECONDS = 30
"""How long the breaker's notice may wait for ranks that are still running."""
WAIT_NOTICE_SECONDS = 600
UPDATE_SECONDS = (5, 60)
"""The first and the longest pause between two edits of a bot's message."""
REPEAT = Remark("Possible repeat: the supervisor died while it was sending this.")

log = logging.getLogger(__name__)


class RunMessages(Listener):
    """While ranks run, messages are sent from another thread, so that a slow service holds up no retry."""

    def __init__(self, run: RunState, graph: StageGraph, recipients: Recipients) -> None:
        self._run = run
        self._graph = graph
        self._timing = recipients.timing
        self._notifier = Notifier(recipients)
        self._bot = self._notifier.slack if recipients.slack and recipients.slack.uses_bot else None
        self._sender = ThreadPoolExecutor(1, "rankmedic-slack")
        self._under_way: tuple[str | None, Future[str | None]] | None = None
        """The message that is being sent: its name in the journal, if it has one, and the error to come, if any."""
        self._halted_at: dict[StageState, float] = {}
        self._update_at = 0.0
        self._shown: list[StageReport] | None = None

    def close(self) -> None:
        """Wait for what is being sent."""
        self._finish_sending()
        self._sender.shutdown()

    def summarise(self, report: Report) -> str | None:
        """Send the summary, unless an earlier invocation has. Returns what went wrong, if anything did."""
        self.close()
        if not self._notifier.wants(report) or (report.ok and is_repeat(self._run)):
            return None
        alerts = "".join(f" {kind}" for kind in sorted({alert.kind for alert in report.alerts}))
        summary = f"{report.outcome} {report.completed}{alerts}"
        sent = self._log.summaries
        earlier = sent.get(summary)
        if earlier and earlier.error is None:
            self._record(replace(earlier, at=time.time()))
            return None
        remark = REPEAT if summary in sent and earlier is None else None
        self._record(Sending(summary=summary))
        folders = [replace(stage.folder, patience=0) for stage in self._graph.stages if stage.state.is_reported]
        error = self._notifier.send(report, remark, folders)
        self._record(Sent(summary=summary, error=error))
        self._finish_sending()
        if error is None:
            log.info("Posted to %s.", ", ".join(self._notifier.names))
        return f"{error}. `rankmedic slack resend` sends it again." if error else None

    @property
    def _log(self) -> RunLog:
        return self._graph.home.open_journal().ledger.runs[self._graph.home.state.run]

    def on_tick(self) -> None:
        if self._run.stop or (self._under_way and not self._under_way[1].done()):
            return
        self._finish_sending()
        now = time.monotonic()
        bot = self._bot
        halted = (each for each in self._run.active if each.queue and each.queue.breaker.cause and each.queue.running)
        self._halted_at = {stage: self._halted_at.get(stage, now) for stage in halted}
        late = late_from(self._log.opened.at, self._timing.late_after, self._timing.late_at)
        halted_seconds = now - min(self._halted_at.values(), default=now)
        if halted_seconds >= HALT_NOTICE_SECONDS and self._is_new("halted"):
            words = "The breaker has halted this stage. The running ranks continue, and a summary will follow."
            self._notice("halted", Remark(words, notifies=True, must_act=True))
        elif (outage := self._long_outage()) and self._is_new(f"outage {outage.began}"):
            words = (
                f"Since {clock(outage.began)}, every attempt has failed with {outage.verdict.phrase} "
                f"({outage.verdict.line:.160}). The ranks wait, and resume when a probe passes."
            )
            self._notice(f"outage {outage.began}", Remark(words, notifies=True))
        elif (wait := self._long_wait()) and self._is_new("waiting"):
            self._notice("waiting", Remark(f"No rank is running. They wait for {wait.reason}", notifies=True))
        elif late and time.time() >= late and self._is_new("late"):
            words = (
                f"The run is late. It is still running {duration(time.time() - self._log.opened.at)} after its start."
            )
            self._notice("late", Remark(words, notifies=True))
        elif bot and (self._timing.when is When.ALWAYS or bot.place) and now >= self._update_at:
            self._update_at = now + min(UPDATE_SECONDS[0] + (now - self._run.began) / 10, UPDATE_SECONDS[1])
            report = report_of(self._run, self._graph, live=True)
            shown = [replace(each, steps=()) for each in report.stages]
            if shown != self._shown:
                self._shown = shown
                self._dispatch(None, partial(bot.progress, report))

    def _long_outage(self) -> Outage | None:
        patience = self._run.settings.policy.outage_patience
        for stage in self._run.active:
            outage = stage.queue.outages.current if stage.queue else None
            if outage and outage.is_still_failing and self._is_long(outage.began, patience):
                return outage
        return None

    def _long_wait(self) -> Waiting | None:
        patience = self._run.settings.policy.scheduler_patience
        for stage in self._run.active:
            run_log = stage.ledger.runs.get(stage.run)
            waiting = run_log.waiting if run_log else None
            if waiting and waiting.is_stuck and self._is_long(waiting.at, patience):
                return waiting
        return None

    def _is_long(self, since: float, patience: float) -> bool:
        return time.time() - since >= min(WAIT_NOTICE_SECONDS, 20 * self._run.settings.policy.backoff, patience / 2)

    def _is_new(self, name: str) -> bool:
        return NOTICE + name not in self._log.summaries

    def _notice(self, name: str, remark: Remark) -> None:
        self._record(Sending(summary=NOTICE + name))
        report = report_of(self._run, self._graph, live=True)
        self._dispatch(NOTICE + name, partial(self._notifier.send, report, remark))

    def _dispatch(self, summary: str | None, send: Callable[[], str | None]) -> None:
        self._under_way = summary, self._sender.submit(send)

    def _finish_sending(self) -> None:
        """Wait for what is being sent, and bring the journal and the delivery into step."""
        if self._under_way:
            summary, future = self._under_way
            self._under_way = None
            if error := future.result():
                log.warning("An update was not delivered: %s", error)
                self._update_at = time.monotonic() + 10 * UPDATE_SECONDS[1]
            if summary:
                self._record(Sent(summary=summary, error=error))
        if self._bot is None:
            return
        place = self._bot.place
        posted = self._log.posted
        if place and not (posted and posted.ts == place.ts):
            self._record(Posted(channel=place.channel, ts=place.ts))
        elif posted:
            self._bot.place = PostedMessage(posted.channel, posted.ts)

    def _record(self, event: Event) -> None:
        with suppress(StorageError):  # the message matters more than the record of it
            self._graph.home.record(event)
