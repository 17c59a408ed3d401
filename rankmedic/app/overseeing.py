"""Lets a supervisor run, and keeps its caller and the recipients informed."""

from collections.abc import Callable
from dataclasses import replace

from rankmedic.app.notices import (
    Begun,
    Diagnosed,
    Failure,
    Notice,
    Progressed,
    RanksEnded,
    Recovered,
    Reported,
)
from rankmedic.app.order import Order
from rankmedic.errors import RankmedicError, describe
from rankmedic.journal.ledger import failures
from rankmedic.model.events import Ended, Event, Judged, Result
from rankmedic.model.report import Report
from rankmedic.outputs.notify.notifier import Notifier
from rankmedic.supervision.machine.state import RunState, StageState
from rankmedic.supervision.reporting.messages import RunMessages
from rankmedic.supervision.reporting.narration import Listener
from rankmedic.supervision.supervisor import Supervisor
from rankmedic.text.redact import redact


def supervise_and_report(
    supervisor: Supervisor, order: Order, tell: Callable[[Notice], object], *, may_repeat: bool
) -> Report | None:
    """Return None if the pipeline must be executed again."""
    run, home = supervisor.run, supervisor.graph.home
    link = order.orchestration.link
    tell(Begun(run.settings.name, redact(home.url), home.state.run))
    messages = RunMessages(run, supervisor.graph, order.recipients) if order.recipients else None
    supervisor.listeners += filter(None, [notices := _Notices(run, tell), messages])
    try:
        supervisor.supervise()
        notices.on_tick()
        if run.closing.must_repeat and may_repeat and not run.stop:
            if messages:
                messages.close()
            return None
        tell(RanksEnded())
        report = supervisor.report()
    except Exception as error:
        if order.recipients:
            problem = str(RankmedicError(describe(error)))
            Notifier(order.recipients).send_one_line(
                run.settings.name, "lost its supervisor to an error", link, problem, order.request.dates
            )
        raise
    if order.orchestration.is_deployed and not report.ok:
        report = replace(report, retry_link=link)
    tell(Reported(report))
    unsent = messages.summarise(report) if messages else None
    return replace(report, warnings=(*report.warnings, unsent)) if unsent else report


class _Notices(Listener):
    def __init__(self, run: RunState, tell: Callable[[Notice], object]) -> None:
        self._run, self._tell = run, tell
        self._failures: list[Failure] = []
        self._progress: Progressed | None = None

    def on_record(self, stage: StageState, record: Event) -> None:
        if isinstance(record, Judged):
            verdict, decision = record.verdict, record.decision
            what = verdict.phrase, verdict.line, decision.reason, decision.retry
            self._failures.append(
                Failure(redact(stage.url), stage.ledger.numbering.number(record.rank), record.attempt, *what)
            )
        elif isinstance(record, Ended) and record.result is Result.SUCCEEDED:
            failed = failures(stage.ledger.of_run(record.rank, stage.run))
            if failed:
                self._tell(
                    Recovered(
                        redact(stage.url),
                        stage.ledger.numbering.number(record.rank),
                        failed[-1].verdict.phrase,
                        len(failed),
                    )
                )

    def on_tick(self) -> None:
        if self._failures:
            self._tell(Diagnosed(tuple(self._failures)))
            self._failures.clear()
        stages = [stage for stage in self._run.stages if stage.is_reported]
        progress = Progressed(sum(len(each.completed) for each in stages), sum(each.world_size for each in stages))
        if progress != self._progress:
            self._progress = progress
            self._tell(progress)
