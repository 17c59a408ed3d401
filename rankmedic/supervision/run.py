"""A run: a graph of stages with one report. It lasts over as many invocations as it takes."""

import logging
import re
import secrets
import shlex
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from types import TracebackType
from typing import Self

from rankmedic.audit.check import Findings
from rankmedic.audit.staleness import rewritten_ancestor, versions_of_ancestors
from rankmedic.diagnosis.view import StageView
from rankmedic.errors import LeaseError, RankmedicError, StorageError
from rankmedic.model.alerts import AlertKind
from rankmedic.model.events import Alerted, Closed, Configured, Decided, Event
from rankmedic.model.ranks import RankSet
from rankmedic.model.report import Outcome, Report
from rankmedic.outputs.archive import page_name, store_report
from rankmedic.storage.layout import read_markers
from rankmedic.supervision import closing, set_aside
from rankmedic.supervision.execution import Execution
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.loop import StageLoop
from rankmedic.supervision.opening import Opening
from rankmedic.supervision.parents import incomplete_parent
from rankmedic.supervision.pinning import Pinner
from rankmedic.supervision.redo import Reopening
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.stop import Stop, StopRequest
from rankmedic.supervision.views import view_of
from rankmedic.text.redact import redact
from rankmedic.text.words import count
from rankmedic.workloads.base import Plan

log = logging.getLogger(__name__)


class Run:
    """Entering it takes the named stage's lease, and refuses bad input."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self.settings, self.name = settings, settings.name or plan.name
        self.graph = StageGraph(plan, self.name, settings.ranks)
        self.target = self.graph.target
        self.executions = {stage: Execution(stage, settings) for stage in self.graph}
        self.id = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(3)}"
        self.resumed = False
        self.stop = StopRequest()
        self.error: RankmedicError | None = None
        self.link: str | None = None
        self.reported: Report | None = None
        self.event_listeners: list[Callable[[Stage, Event], None]] = []
        self.tick_listeners: list[Callable[[Stage], None]] = []
        self._passed_over = plan.passed_over
        self._findings: dict[Stage, Findings] = {}
        self._pinners: dict[Stage, Pinner] = {}
        self._began = time.monotonic()

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    def __enter__(self) -> Self:
        try:
            self.target.hold()
            self.survey()
            opening = Opening.of(self.graph, self.settings)
            for reopening in opening.reopenings:
                self._reopen(reopening)
            for stage, drop in opening.drops:
                stage.hold()
                stage.open_journal().record(drop)
            for stage in (stage for stage in self.graph if stage.to_do and not stage.parents):
                stage.hold()
                self._pinners[stage] = Pinner(stage, self.graph.snapshot())
                self._pinners[stage].choose()  # an input that cannot be listed is bad input too
        except BaseException:
            self._release()
            raise
        return self

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        try:
            if self.reported and (self.stop.reason is None or self.stop.reason.is_deliberate):
                for stage in (stage for stage in self.graph if self.id in stage.ledger.runs):
                    stage.close_run(Closed(outcome=self.reported.outcome))
        except StorageError as failure:
            log.warning("The next invocation will take this run for unfinished: %s", failure)
        finally:
            self._release()

    def survey(self) -> None:
        """Read the folders, and take up the run that the last supervisor of these ranks did not close."""
        for stage in self.graph:
            if stage.lease is None:
                stage.refresh()
        share = self.target.workload.ranks
        last = self.target.ledger.latest_runs().get((share[0], share[-1]))
        is_open = last and not any(
            last in s.ledger.runs and s.ledger.runs[last].closed
            for s in self.graph
            if not s.is_shared or s is self.target
        )
        if last and is_open and not self.settings.drop_inputs:
            self.id, self.resumed = last, True
        for stage in self.graph:
            stage.run = self.id
            stage.recount()

    def begin(self) -> None:
        for stage in self.graph:
            if stage.journal or stage is self.target:
                stage.record()
        self.graph.store_plan()
        for stage in self.graph:
            stage.wait_out_outages(self.settings.policy.storage_patience, lambda: self.stop.reason)
        for work in self._passed_over:
            if len(read_markers(work.folder, work.world_size)) < work.world_size:
                self.target.warn(
                    f"The file also runs the stage in {work.folder.url}, which is incomplete and was not run. "
                    "If this one reads its output, name it in `depends`."
                )
        if self.resumed:
            log.info("Resuming run %s, whose supervisor did not finish.", self.id)

    def launch(self, stage: Stage) -> StageLoop | None:
        """Start a stage, unless it has nothing to do or a parent holds it back."""
        reason = self._held_back(stage)
        if not reason and stage.parents and (stage.completed or stage.ledger.configured):
            self._reopen_if_stale(stage)
        if reason and stage.to_do:
            stage.blocked = redact(reason)
            if stage is self.target:
                stage.record(Decided(text=stage.blocked))
            log.error("%s", redact(f"{stage.folder.url}: {reason}"))
        if reason and not stage.left_open:
            return None
        if stage.to_do or stage.took_part:  # a supervisor may have died before it finished with the stage
            stage.hold()
        if stage.blocked or not stage.to_do:
            return None
        log.info(
            "%s: %s to run, of %s.", redact(stage.folder.url), count(len(stage.to_do), "rank"), f"{stage.world_size:,}"
        )
        self._pin(stage)
        # Digits go, so that a name with the date in it still finds its earlier nights.
        series = f"{re.sub(r'[0-9]+', '#', self.name)} {self.graph.stages.index(stage) + 1}"
        ancestors = versions_of_ancestors(self.graph.snapshot()[stage])
        stage.record(Configured(setup=stage.setup, series=redact(series), ancestors=ancestors))
        dropped = frozenset(key for each in self.graph for key in each.ledger.dropped_keys)
        callbacks = partial(self._on_event, stage), partial(self._keep_going, stage)
        return self.executions[stage].start(dropped, self.graph.lookup, *callbacks)

    def finish(self, stage: Stage) -> None:
        reason, execution = self.stop.reason, self.executions[stage]
        try:
            if execution.loop and reason:
                execution.loop.stop(deliberate=reason.is_deliberate)
            execution.close()
            if stage.lease and not stage.blocked and not stage.lease.lost:
                stage.open_journal()
                stage.refresh()
                if stage.completed and not (execution.loop or stage.ledger.pins):
                    self._pin(stage)  # so that the audit names the files that arrive from now on
                closing.merge_stats(stage)
                stage.record()
        finally:
            execution.close()
            if stage is not self.target:
                stage.release()
                execution.remove_heartbeats()

    def fail(self, error: RankmedicError) -> None:
        """Note that the supervisor cannot go on. The report and the summary still say so."""
        if self.error is None and not (self.stop.reason and isinstance(error, StorageError)):
            self.error = error
        self.stop.ask(Stop.ERROR)

    def views(self, *, live: bool = False) -> list[StageView]:
        return [view_of(s, self.executions[s], self._findings.get(s, Findings()), live=live) for s in self.graph]

    def report(self, *, live: bool = False) -> Report:
        views = self.views(live=live)
        stages = tuple(view.report for view in views)
        # Markers alone do not make a night complete. A stop before the audit leaves it for the next invocation.
        done = all(stage.is_done for stage in stages) and len(self._findings) == len(stages)
        outcome = Outcome.COMPLETE if done else Outcome.STOPPED if self.stop.reason else Outcome.INCOMPLETE
        report = Report(
            name=self.name,
            outcome=Outcome.RUNNING if live else outcome,
            stages=stages,
            stopped_because=self.stop.reason.value if self.stop.reason and not done else None,
            warnings=(f"The supervisor could not go on: {self.error}",) if self.error else (),
            seconds=round(self.seconds, 1),
            link=self.link,
        ).with_alerts(alert for findings in self._findings.values() for alert in findings.alerts)
        if self.settings.history:
            report = self.settings.history.annotate(report, views)
        redos = dict.fromkeys(alert.redo for alert in report.alerts if alert.certain and alert.redo)
        command = self.settings.command and " ".join(
            [self.settings.command, *(f"--redo {shlex.quote(r)}" for r in redos)]
        )
        return replace(report, command=command).with_alerts((), strict=self.settings.strict)

    def conclude(self) -> Report:
        """Audit the stages that no child has had audited, and return the report, of which the journal keeps a copy."""
        if self.target.lease and self.target.lease.lost:
            return self.report()
        try:
            for stage in self.graph:
                self._audit(stage)
        except RankmedicError as error:
            self.fail(error)
        if not (self.resumed or self.stop.reason or any(stage.took_part or stage.to_do for stage in self.graph)):
            self.target.warn("Nothing ran: this logging_dir was already complete. Each night needs one of its own.")
        report, folder = self.report(), self.target.folder
        kept = replace(report, page=redact(f"{folder.url}/{page_name(self.id)}"))
        try:
            for stage in (stage for stage in self.graph if stage.journal):
                own = (alert for alert in report.alerts if alert.logging_dir == redact(stage.folder.url))
                stage.record(*(Alerted(alert=a) for a in own if a.kind in (AlertKind.VOLUME, AlertKind.KEEP_RATE)))
            store_report(folder, self.id, kept, self.views())
        except StorageError as error:
            log.warning("The journal has no copy of the report: %s", error)
            return report
        return kept

    def belongs_to(self, flow_run: str, link: str | None) -> None:
        self.target.flow_run, self.link = flow_run, link

    def _audit(self, stage: Stage) -> Findings:
        if stage not in self._findings:
            self._findings[stage] = closing.settle_and_audit(stage, self.graph, self.settings)
        return self._findings[stage]

    def _held_back(self, stage: Stage) -> str | None:
        for parent in stage.parents:
            if reason := incomplete_parent(parent, stage, self.settings.policy, partial(self._keep_going, stage)):
                return reason
            self._audit(parent)
        for ancestor in self.graph.ancestors(stage):
            if self._audit(ancestor).is_wrong:
                return f"Not started, because the output of {ancestor.folder.url} is wrong."
            if not ancestor.is_complete and stage.completed and not stage.workload.runs_after_failed_parent:
                return f"Not started, because {ancestor.folder.url} is incomplete."
        return None

    def _reopen_if_stale(self, stage: Stage) -> None:
        if stage.is_shared:
            stage.refresh()  # another machine may have started it over already
        snapshot = self.graph.snapshot()
        if ancestor := rewritten_ancestor(snapshot[stage], snapshot.lookup):
            if stage.completed:
                text = f"All ranks run again, because {ancestor.folder.url} has written their input again."
                log.warning("%s", redact(text))
                stage.hold()
                stage.record(Decided(text=redact(text)))
            self._reopen(Reopening(stage, RankSet(range(stage.world_size)), request="stale"))

    def _reopen(self, reopening: Reopening) -> None:
        stage = reopening.stage
        stage.hold()
        reopening.carry_out()

    def _pin(self, stage: Stage) -> None:
        if (
            stage.ledger.must_pin_anew
            and not stage.left_open
            and (stage.workload.skips_completed or stage.ledger.reopenings[-1].request)
        ):
            set_aside.before_starting_over(stage, self.graph.lookup)
        pinner = self._pinners.pop(stage, None) or Pinner(stage, self.graph.snapshot())
        journal = stage.open_journal()
        for event in (*pinner.drops_by_real_url(), pinner.store()):
            journal.record(event)

    def _on_event(self, stage: Stage, event: Event) -> None:
        for listener in self.event_listeners:
            listener(stage, event)

    def _keep_going(self, stage: Stage) -> bool:
        for held in (stage, self.target):
            if held.lease and held.lease.lost:
                self.fail(LeaseError(held.lease.lost))
        if 0 < self.settings.policy.run_timeout <= self.seconds:
            self.stop.ask(Stop.TIME_LIMIT)
        for listener in self.tick_listeners:
            listener(stage)
        return self.stop.reason is None

    def _release(self) -> None:
        for stage, execution in self.executions.items():
            execution.close()
            stage.release()
            execution.remove_heartbeats()
