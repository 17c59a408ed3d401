"""A run: a graph of stages with one report. It lasts over as many invocations as it takes."""

import logging
import secrets
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from types import TracebackType
from typing import Self

from rankmedic.audit.check import Findings
from rankmedic.diagnosis.commands import failed_on_doubt, with_command, with_group_commands
from rankmedic.diagnosis.view import StageView
from rankmedic.errors import LeaseError, RankmedicError, StorageError
from rankmedic.model.alerts import AlertKind
from rankmedic.model.events import Alerted, Closed, Event
from rankmedic.model.report import Outcome, Report
from rankmedic.outputs.archive import page_name, store_report
from rankmedic.storage.layout import read_markers
from rankmedic.supervision import closing
from rankmedic.supervision.choices import Selection
from rankmedic.supervision.execution import Execution
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.opening import Opening, Repairs
from rankmedic.supervision.pinning import Pinner
from rankmedic.supervision.settings import Settings
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.stop import Stop, StopRequest
from rankmedic.supervision.turns import Turns
from rankmedic.supervision.views import view_of
from rankmedic.text.redact import redact
from rankmedic.workloads.base import Plan, ScriptEnd

log = logging.getLogger(__name__)


class Run:
    """Entering it takes the lease of its home stage, and refuses bad input."""

    def __init__(self, plan: Plan, settings: Settings) -> None:
        self.plan, self.settings, self.name = plan, settings, settings.name or plan.name
        self.graph = StageGraph(plan, self.name)
        self.home = self.graph.home
        self.id = f"{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}-{secrets.token_hex(3)}"
        self.resumed = False
        self.stop, self.turns = StopRequest(), Turns()
        self.error: RankmedicError | None = None
        self.link: str | None = None
        self.reported: Report | None = None
        self.event_listeners: list[Callable[[Stage, Event], None]] = []
        self.tick_listeners: list[Callable[[Stage], None]] = []
        self.executions: dict[Stage, Execution] = {}
        self.findings: dict[Stage, Findings] = {}
        self.pinners: dict[Stage, Pinner] = {}
        """Those that have listed a stage's input ahead of its launch."""
        self._selection, self._repairs = Selection(settings.ranks), Repairs(settings, self.graph)
        self._began = time.monotonic()
        self._prepare(plan, self.graph.stages)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._began

    @property
    def leaves_jobs(self) -> bool:
        """Say whether a scheduler may still be running ranks."""
        return any(any(stage.ledger.attempts.unended()) for stage in self.graph if stage.queues)

    def __enter__(self) -> Self:
        try:
            self.home.hold()
            self.survey()
            self._open(self.graph.stages)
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
        share = self.home.workload.ranks
        last = self.home.ledger.latest_runs().get((share[0], share[-1]))
        is_open = last and not any(
            last in s.ledger.runs and s.ledger.runs[last].closed
            for s in self.graph
            if not s.is_shared or s is self.home
        )
        is_known = not self.home.ledger.damaged  # the end of the run may be what was lost
        if last and is_open and is_known and not self.settings.drop_inputs:
            self.id, self.resumed = last, True
        for stage in self.graph:
            stage.run = self.id
            stage.recount()

    def opening_for(self, stages: Sequence[Stage]) -> Opening:
        opening = self._repairs.opening_for(stages)
        if self.plan.script is None:
            self.refuse_unused_options()
        return opening

    def refuse_unused_options(self) -> None:
        self._selection.refuse_if_unused(self.graph)
        self._repairs.refuse_if_unused()

    def begin(self) -> None:
        self._announce(self.plan, self.graph.stages)
        if self.resumed:
            log.info("Resuming run %s, whose supervisor did not finish.", self.id)

    def admit(self, plan: Plan, after: Stage | None) -> list[Stage]:
        """Take in a script's next launch, and return its stages. If it is refused, the run stays as it was."""
        known = len(self.graph.stages)
        try:
            stages = self.graph.add(plan, after)
            arriving = self.graph.stages[known:]
            self._prepare(plan, arriving)
            for stage in arriving:
                stage.run, stage.flow_run = self.id, self.home.flow_run
                stage.refresh()
            self._open(arriving)
        except BaseException:
            for stage in self.graph.remove_after(known):
                stage.release()
            raise
        self._announce(plan, arriving)
        return stages

    def keep_going(self, stage: Stage) -> bool:
        for held in (stage, self.home):
            if held.lease and held.lease.lost:
                self.fail(LeaseError(held.lease.lost))
        if 0 < self.settings.policy.run_timeout <= self.seconds:
            self.stop.ask(Stop.TIME_LIMIT)
        for listener in self.tick_listeners:
            listener(stage)
        return self.stop.reason is None

    def on_event(self, stage: Stage, event: Event) -> None:
        for listener in self.event_listeners:
            listener(stage, event)

    def audit(self, stage: Stage) -> Findings:
        if stage not in self.findings:
            self.findings[stage] = closing.settle_and_audit(stage, self.graph, self.settings)
        return self.findings[stage]

    def audit_again(self, stages: Sequence[Stage]) -> None:
        """Add what has gone wrong with these stages since their audit."""
        snapshot = self.graph.snapshot()
        for stage in stages:
            if (before := self.findings.get(stage)) and not before.is_wrong:
                alerts = snapshot.audit.check(snapshot[stage]).alerts
                new = [alert for alert in alerts if alert.certain or alert.kind is AlertKind.OUTPUT_SHARED]
                self.findings[stage] = replace(before, alerts=(*new, *before.alerts))

    def fail(self, error: RankmedicError) -> None:
        """Note that the supervisor cannot go on. The report and the summary still say so."""
        if self.error is None and not (self.stop.reason and isinstance(error, StorageError)):
            self.error = error
        self.stop.ask(Stop.ERROR)

    def views(self, *, live: bool = False) -> list[StageView]:
        return [view_of(s, self.executions[s], self.findings.get(s, Findings()), live=live) for s in self.graph]

    def report(self, *, live: bool = False) -> Report:
        views = self.views(live=live)
        commands = self.settings.command, self.settings.replay_command
        stages = tuple(
            with_group_commands(view.report, *commands, number if len(views) > 1 else None)
            for number, view in enumerate(views, 1)
        )
        # Markers alone do not make a night complete. A stop before the audit leaves it for the next invocation.
        done = all(stage.is_done for stage in stages) and len(self.findings) == len(stages)
        end = self.graph.script_end
        done &= self.plan.script is None or (end == ScriptEnd() and self.error is None)
        outcome = Outcome.COMPLETE if done else Outcome.STOPPED if self.stop.reason else Outcome.INCOMPLETE
        problems = [
            f"The supervisor stopped on an error: {self.error}" if self.error else "",
            end.problem if end else "",
        ]
        report = Report(
            name=self.name,
            outcome=Outcome.RUNNING if live else outcome,
            stages=stages,
            stopped_because=self.stop.reason.value if self.stop.reason and not done else None,
            warnings=tuple(filter(None, problems)),
            script_error=end.problem if end and end.is_own_error else None,
            seconds=round(self.seconds, 1),
            link=self.link,
        ).with_alerts(alert for findings in self.findings.values() for alert in findings.alerts)
        if self.settings.history:
            report = self.settings.history.annotate(report, views)
        report = with_command(report, self.settings.command)
        return failed_on_doubt(report) if self.settings.strict else report

    def conclude(self) -> Report:
        """Audit the stages that no child has had audited, and return the report, of which the journal keeps a copy."""
        if self.home.lease and self.home.lease.lost:
            return self.report()
        try:
            for stage in self.graph:
                self.audit(stage)
        except RankmedicError as error:
            self.fail(error)
        is_idle = not (self.resumed or self.stop.reason or any(stage.took_part or stage.to_do for stage in self.graph))
        if is_idle and not any(findings.is_wrong for findings in self.findings.values()):
            self.home.warn("Nothing ran: this logging_dir was already complete. Each night needs one of its own.")
        report, folder = self.report(), self.home.folder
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
        self.home.flow_run, self.link = flow_run, link

    def _prepare(self, plan: Plan, stages: Sequence[Stage]) -> None:
        self._selection.apply(plan, self.graph, stages)
        for stage in stages:
            stage.command, stage.replay_command = self.settings.command, self.settings.replay_command
        self.executions |= {stage: Execution(stage, self.settings) for stage in stages}

    def _open(self, stages: Sequence[Stage]) -> None:
        opening = self.opening_for(stages)
        for reopening in opening.reopenings:
            reopening.carry_out()
            self._selection.apply_to_reopened(reopening.stage)
        for stage, drop in opening.drops:
            stage.hold()
            stage.open_journal().record(drop)
        for stage in (stage for stage in stages if stage.to_do and not stage.parents):
            stage.hold()
            self.pinners[stage] = Pinner(stage, self.graph.snapshot())
            self.pinners[stage].choose()  # an input that cannot be listed is bad input too

    def _announce(self, plan: Plan, stages: Sequence[Stage]) -> None:
        """Put the stages into the journal, before any of them starts."""
        for stage in stages:
            for warning in stage.workload.warnings:
                stage.warn(warning)
            if stage.journal or stage is self.home:
                stage.record()
        self.graph.store_plan(stages)
        for stage in stages:
            stage.wait_out_outages(self.settings.policy.storage_patience, lambda: self.stop.reason)
        for work in plan.passed_over:
            is_planned = any(stage.folder.url == work.folder.url for stage in self.graph)
            if not is_planned and len(read_markers(work.folder, work.world_size)) < work.world_size:
                self.home.warn(
                    f"The file also runs the stage in {work.folder.url}, which is incomplete and was not run. "
                    "If this one reads its output, name it in `depends`."
                )

    def _release(self) -> None:
        for stage, execution in self.executions.items():
            execution.close()
            stage.release()
            execution.remove_heartbeats()
