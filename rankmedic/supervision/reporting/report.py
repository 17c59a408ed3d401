"""Makes the report of a supervised run."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace

from rankmedic.audit.check import Findings
from rankmedic.diagnosis.build import build_stage
from rankmedic.diagnosis.commands import (
    failed_on_doubt,
    with_command,
    with_leave_out,
    with_replay,
    without_echo,
    without_known_alerts,
)
from rankmedic.diagnosis.state import RankStatus, rank_status, unselected_status
from rankmedic.diagnosis.time_spent import time_spent
from rankmedic.diagnosis.usage import seconds_before, usage_of
from rankmedic.diagnosis.view import StageView, tempo
from rankmedic.errors import StorageError
from rankmedic.journal.files import encode, load_if_whole
from rankmedic.journal.outcomes import Outcomes, outcomes_of
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Alerted, Decided
from rankmedic.model.layout import OUTCOMES, SUFFIX
from rankmedic.model.report import Outcome, RankState, Report, StageReport
from rankmedic.outputs.archive import page_name, report_of_earlier_night, store_report
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.machine.state import RunState
from rankmedic.supervision.stage import Stage
from rankmedic.text.redact import redact
from rankmedic.workloads.launches import ScriptEnd

log = logging.getLogger(__name__)


def view_of(stage: Stage, *, live: bool = False) -> StageView:
    heartbeats = {each.rank: each for each in stage.heartbeats()} if live else {}
    outlives = stage.ledger.has_scheduler_jobs and stage.queues
    halted = bool(stage.state.queue and stage.state.queue.is_halted)

    def status(rank: int) -> RankStatus:
        if rank not in stage.workload.ranks:
            return RankState.ELSEWHERE
        if rank not in stage.state.selected:
            return unselected_status(rank, stage.ledger)
        attempts = stage.ledger.of_run(rank, stage.state.run)
        supervised = live and bool(attempts or not halted)
        return rank_status(attempts, supervised=supervised, queued=rank not in heartbeats, outlives=outlives)

    size = stage.state.world_size
    runs = {stage.state.run}
    incomplete = ((rank, status(rank)) for rank in range(size) if rank not in stage.state.completed)
    report = build_stage(redact(stage.url), size, stage.state.completed, incomplete, stage.ledger, runs, heartbeats)
    if stage.state.blocked and stage.state.to_do:
        report = replace(report, decisions=tuple(dict.fromkeys((*report.decisions, stage.state.blocked))))
    report = (stage.state.findings or Findings()).add_to(report)
    report = replace(report, usage=usage_of(stage.ledger, stage.night))
    return StageView(report, stage.ledger, runs, stage.state.markers, heartbeats, input_bytes=stage.input_bytes)


def report_of(run: RunState, graph: StageGraph, *, live: bool = False) -> Report:
    settings = run.settings
    end = run.script_end
    stages = _reported(run, graph)
    views = [view_of(stage, live=live) for stage in stages]
    reports = _stage_reports(run, stages, views)
    is_done = _is_done(run, stages, reports)
    run_seconds = time.monotonic() - run.began
    earlier_seconds = seconds_before((stage.ledger for stage in stages), settings.night, time.time() - run_seconds)
    report = Report(
        name=settings.name,
        outcome=_outcome(run, is_done=is_done, live=live),
        stages=reports,
        stopped_because=run.stop.value if run.stop and not is_done else None,
        warnings=_problems(run),
        script_error=end.problem if end and end.is_own_error else None,
        seconds=round(earlier_seconds + run_seconds, 1),
        run_seconds=round(run_seconds, 1),
        seconds_remaining=_seconds_remaining(views) if live else None,
        link=settings.link,
        night=settings.night,
    )
    alerts = []
    for stage in stages:
        alerts += _alerts_of(stage)
    report = report.with_alerts([*alerts, *run.closing.other_alerts])
    if settings.history:
        report = settings.history.annotate(report, views)
    report = with_command(without_echo(report), settings.command)
    return failed_on_doubt(report) if settings.options.strict else report


def _stage_reports(run: RunState, stages: Sequence[Stage], views: Sequence[StageView]) -> tuple[StageReport, ...]:
    """Return each stage's report, with the commands that leave out or replay what failed."""
    reports = with_leave_out([view.report for view in views], run.settings.command)
    found = []
    for stage, report in zip(stages, reports, strict=True):
        number = stage.state.number if len(stages) > 1 else None
        found.append(with_replay(report, run.settings.replay_command, number))
    return tuple(found)


def _is_done(run: RunState, stages: Sequence[Stage], reports: Sequence[StageReport]) -> bool:
    if run.error is not None or not all(report.is_done for report in reports):
        return False
    # Markers alone do not make a night complete. A stop before the audit leaves it for the next invocation.
    if not all(stage.state.findings or stage.state.is_retired for stage in stages):
        return False
    end = run.script_end
    if run.is_scripted:
        return end == ScriptEnd()  # the script ran to its end without a problem
    return not (end and end.problem)


def _outcome(run: RunState, *, is_done: bool, live: bool) -> Outcome:
    if live:
        return Outcome.RUNNING
    if is_done:
        return Outcome.COMPLETE
    return Outcome.STOPPED if run.stop else Outcome.INCOMPLETE


def _problems(run: RunState) -> tuple[str, ...]:
    problems = []
    if run.error:
        problems.append(f"The supervisor stopped on an error: {run.error}")
    if run.script_end and run.script_end.problem:
        problems.append(run.script_end.problem)
    return tuple(problems)


def _seconds_remaining(views: Sequence[StageView]) -> float | None:
    estimates = [tempo(view, time.time()).seconds_remaining for view in views]
    return max((each for each in estimates if each), default=None)


def final_report(run: RunState, graph: StageGraph, run_id: str, *, is_resumed: bool) -> Report:
    """Return the report, and keep a copy of it in the journal."""
    home = graph.home
    had_work = (
        is_resumed
        or run.stop
        or any(each.took_part or each.to_do or each.is_wrong or not each.world_size for each in run.stages)
    )
    is_idle = not had_work
    if is_idle and not is_repeat(run):
        _record_that_nothing_ran(run, home)
    views = [view_of(stage) for stage in _reported(run, graph)]
    report = replace(report_of(run, graph), is_idle=is_idle and (run.has_finished_before or not run.is_scripted))
    report = replace(report, time_spent=time_spent(report, views))
    if report.alerts and not run.settings.options.strict:
        earlier = report_of_earlier_night(home.folder, report.night)
        if earlier:
            report = without_known_alerts(report, earlier)
    kept = replace(report, page=redact(f"{home.url}/{page_name(run_id)}"))
    try:
        _record_history_alerts(graph, report)
        if home.is_removed():
            return report
        if not is_idle:
            _note_outcome(home, report)
        if not is_repeat(run):
            store_report(home.folder, run_id, kept, views)
    except StorageError as error:
        log.warning("The journal has no copy of the report: %s", error)
        return report
    return report if is_repeat(run) else kept


def _record_that_nothing_ran(run: RunState, home: Stage) -> None:
    if all(stage.workload.follows_its_input and stage.workload.inputs for stage in run.stages):
        text = "Nothing ran: this logging_dir was already complete, and no input is new or has changed."
        home.record(Decided(text=text))
        return
    text = "Nothing ran: this logging_dir was already complete."
    earlier_nights = {each.opened.night for name, each in home.ledger.runs.items() if name != home.state.run}
    if run.settings.night not in earlier_nights:
        text += " Each night needs one of its own."
    if home.ledger.claiming:
        text += " Files that have come since are left for the next night."
    home.warn(text)


def _record_history_alerts(graph: StageGraph, report: Report) -> None:
    """Put the alerts on volume and keep rate into the journals of their stages."""
    alerts = [alert for alert in report.alerts if alert.kind in (AlertKind.VOLUME, AlertKind.KEEP_RATE)]
    for stage in graph:
        if stage.journal:
            records = [Alerted(alert=alert) for alert in alerts if alert.logging_dir == redact(stage.url)]
            stage.record(*records)


def own_outcome(report: Report) -> Outcome:
    """Return the outcome of the night itself, which is complete even if it has made other nights out of date."""
    certain = {alert.kind for alert in report.alerts if alert.certain}
    is_done = all(stage.is_done for stage in report.stages) and not report.warnings
    if report.outcome is Outcome.INCOMPLETE and is_done and certain == {AlertKind.NIGHTS_BEHIND}:
        return Outcome.COMPLETE
    return report.outcome


def is_repeat(run: RunState) -> bool:
    """Say whether this is a retry of a flow run that had already completed all of this work."""
    return all(stage.was_verified_by(run.settings.flow_run) for stage in run.stages) and not run.stop


def _alerts_of(stage: Stage) -> list[Alert]:
    recorded = stage.ledger.runs[stage.state.run].alerts if stage.journal else []
    found = stage.state.findings.alerts if stage.state.findings else ()
    return [*found, *recorded]


def _note_outcome(home: Stage, report: Report) -> None:
    """Add the result of the whole run to what the history reads."""
    name = f"{OUTCOMES}/{home.state.run}{SUFFIX}"
    known = load_if_whole(home.folder, name, Outcomes) or outcomes_of(home.ledger, home.state.run, home.state.completed)
    series = known.series or (home.ledger.configured.series if home.ledger.configured else "")
    outcome = own_outcome(report).value
    home.folder.write(name, encode(replace(known, series=series, outcome=outcome, seconds=report.seconds)))


def _reported(run: RunState, graph: StageGraph) -> list[Stage]:
    return [graph[stage] for stage in run.stages if stage.is_reported]
