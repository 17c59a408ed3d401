"""Makes the report of a supervised run."""

import logging
import time
from dataclasses import replace
from typing import cast

from rankmedic.audit.check import Findings
from rankmedic.diagnosis.build import build_stage
from rankmedic.diagnosis.commands import failed_on_doubt, with_command, with_group_commands, without_echo
from rankmedic.diagnosis.state import RankStatus, rank_status, unselected_status
from rankmedic.diagnosis.view import StageView, tempo
from rankmedic.errors import StorageError
from rankmedic.journal.files import encode, load_if_whole
from rankmedic.journal.outcomes import Outcomes, outcomes_of
from rankmedic.model.alerts import Alert, AlertKind
from rankmedic.model.events import Alerted, Decided
from rankmedic.model.layout import OUTCOMES, SUFFIX
from rankmedic.model.report import Outcome, RankState, Report
from rankmedic.outputs.archive import page_name, store_report
from rankmedic.supervision.graph import StageGraph
from rankmedic.supervision.stage import Stage
from rankmedic.supervision.state import RunState
from rankmedic.text.redact import redact
from rankmedic.workloads.launches import ScriptEnd

log = logging.getLogger(__name__)


def view_of(stage: Stage, *, live: bool = False) -> StageView:
    heartbeats = {each.rank: each for each in stage.heartbeats()} if live else {}
    outlives, halted = stage.ledger.has_scheduler_jobs and stage.queues, bool(stage.queue and stage.queue.is_halted)

    def status(rank: int) -> RankStatus:
        if rank not in stage.workload.ranks:
            return RankState.ELSEWHERE
        if rank not in stage.selected:
            return unselected_status(rank, stage.ledger)
        attempts = stage.ledger.of_run(rank, stage.run)
        supervised = live and bool(attempts or not halted)
        return rank_status(attempts, supervised=supervised, queued=rank not in heartbeats, outlives=outlives)

    size, runs = stage.world_size, {stage.run}
    incomplete = ((rank, status(rank)) for rank in range(size) if rank not in stage.completed)
    report = build_stage(redact(stage.url), size, stage.completed, incomplete, stage.ledger, runs, heartbeats)
    if stage.blocked and stage.to_do:
        report = replace(report, decisions=tuple(dict.fromkeys((*report.decisions, stage.blocked))))
    report = (stage.findings or Findings()).add_to(report)
    return StageView(report, stage.ledger, runs, stage.markers, heartbeats, input_bytes=stage.input_bytes)


def report_of(run: RunState, *, live: bool = False) -> Report:
    settings, stages, end = run.settings, _reported(run), run.script_end
    views = [view_of(stage, live=live) for stage in stages]
    reports = tuple(
        with_group_commands(
            view.report, settings.command, settings.replay_command, stage.number if stages[1:] else None
        )
        for stage, view in zip(stages, views, strict=True)
    )
    # Markers alone do not make a night complete. A stop before the audit leaves it for the next invocation.
    done = all(report.is_done for report in reports) and all(stage.findings or stage.is_retired for stage in stages)
    done &= run.error is None and (end == ScriptEnd() if run.is_scripted else not (end and end.problem))
    outcome = Outcome.COMPLETE if done else Outcome.STOPPED if run.stop else Outcome.INCOMPLETE
    problems = [f"The supervisor stopped on an error: {run.error}" if run.error else "", end.problem if end else ""]
    report = Report(
        name=settings.name,
        outcome=Outcome.RUNNING if live else outcome,
        stages=reports,
        stopped_because=run.stop.value if run.stop and not done else None,
        warnings=tuple(filter(None, problems)),
        script_error=end.problem if end and end.is_own_error else None,
        seconds=round(time.monotonic() - run.began, 1),
        seconds_remaining=max(
            filter(None, (tempo(v, time.time()).seconds_remaining for v in views if live)), default=None
        ),
        link=settings.link,
        night=settings.night,
    ).with_alerts(alert for stage in stages for alert in _alerts_of(stage))
    if settings.history:
        report = settings.history.annotate(report, views)
    report = with_command(without_echo(report), settings.command)
    return failed_on_doubt(report) if settings.strict else report


def final_report(run: RunState, graph: StageGraph, run_id: str, *, is_resumed: bool) -> Report:
    """Return the report, and keep a copy of it in the journal."""
    home = graph.home
    is_idle = not (
        is_resumed or run.stop or any(s.took_part or s.to_do or s.is_wrong or not s.world_size for s in run.stages)
    )
    if is_idle and not is_repeat(run):
        nights = {each.opened.night for name, each in home.ledger.runs.items() if name != home.run}
        advice = "" if run.settings.night in nights else " Each night needs one of its own."
        advice += " Files that have come since are left for the next night." if home.ledger.claiming else ""
        if not all(stage.workload.follows_its_input and stage.workload.inputs for stage in run.stages):
            home.warn(f"Nothing ran: this logging_dir was already complete.{advice}")
        else:
            home.record(
                Decided(text="Nothing ran: this logging_dir was already complete, and no input is new or has changed.")
            )
    report = report_of(run)
    kept = replace(report, page=redact(f"{home.url}/{page_name(run_id)}"))
    try:
        for stage in (stage for stage in graph if stage.journal):
            own = (alert for alert in report.alerts if alert.logging_dir == redact(stage.url))
            stage.record(*(Alerted(alert=a) for a in own if a.kind in (AlertKind.VOLUME, AlertKind.KEEP_RATE)))
        if home.is_removed():
            return report
        if not is_idle:
            _note_outcome(home, report)
        if not is_repeat(run):
            store_report(home.folder, run_id, kept, list(map(view_of, _reported(run))))
    except StorageError as error:
        log.warning("The journal has no copy of the report: %s", error)
        return report
    return report if is_repeat(run) else kept


def is_repeat(run: RunState) -> bool:
    """Say whether this is a retry of a flow run that had already completed all of this work."""
    return all(stage.was_verified_by(run.settings.flow_run) for stage in run.stages) and not run.stop


def _alerts_of(stage: Stage) -> list[Alert]:
    recorded = stage.ledger.runs[stage.run].alerts if stage.journal else []
    return [*(stage.findings.alerts if stage.findings else ()), *recorded]


def _note_outcome(home: Stage, report: Report) -> None:
    """Add the result of the whole run to what the history reads."""
    name = f"{OUTCOMES}/{home.run}{SUFFIX}"
    known = load_if_whole(home.folder, name, Outcomes) or outcomes_of(home.ledger, home.run, home.completed)
    series = known.series or (home.ledger.configured.series if home.ledger.configured else "")
    home.folder.write(name, encode(replace(known, series=series, outcome=report.outcome.value)))


def _reported(run: RunState) -> list[Stage]:
    return [cast(Stage, stage) for stage in run.stages if stage.is_reported]
