"""Finishes a report, above all with the commands that a person can copy from it. Pure."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

from rankmedic.diagnosis.advice import blocks_the_run
from rankmedic.model.alerts import Alert
from rankmedic.model.report import ENDED_AT_FAILURE, Group, LeaveOut, Outcome, Report, StageReport
from rankmedic.text.commands import with_option, with_options, without_option

_MAX_DROPS = 20
_SKIP = "--skip-bad-documents"


def with_repairs(command: str | None, alerts: Iterable[Alert]) -> str | None:
    """Add the options that repair what these alerts have found."""
    if command is None:
        return None
    redos: dict[str, None] = {}
    for alert in alerts:
        if alert.redo:
            redos[alert.redo] = None
        for option in alert.options:
            command = with_option(command, option)
    return with_options(
        command, *(word for redo in (["all"] if "all" in redos else redos) for word in ("--redo", redo))
    )


def with_command(report: Report, command: str | None) -> Report:
    """Add the command that resumes the run and repairs its wrong output."""
    return replace(report, command=with_repairs(command, (alert for alert in report.alerts if alert.certain)))


def without_echo(report: Report) -> Report:
    """Leave out that the script ended at a failed stage, as long as the report shows that failure."""
    is_shown = any(not stage.is_done for stage in report.stages) or any(alert.certain for alert in report.alerts)
    return replace(
        report, warnings=tuple(text for text in report.warnings if not (is_shown and text == ENDED_AT_FAILURE))
    )


def without_known_alerts(report: Report, earlier: Report) -> Report:
    """An alert that comes every night with nothing new is soon ignored, and new alerts with it."""

    def wording(alert: Alert, night: str | None) -> tuple[str, str]:
        return alert.logging_dir, alert.text.replace(f"--scheduled-date {night}", "")

    told = {wording(alert, earlier.night) for alert in (*earlier.alerts, *earlier.known_alerts)}
    new, known = [], []
    for alert in report.alerts:
        if wording(alert, report.night) in told and not alert.puts_output_in_doubt:
            known.append(alert)
        else:
            new.append(alert)
    return replace(report, alerts=tuple(new), known_alerts=tuple(known))


def failed_on_doubt(report: Report) -> Report:
    """Apply `--strict`. Only a `--redo` would give the command of a complete night anything to run."""
    if not (report.ok and report.alerts):
        return report
    command = with_repairs(report.command, report.alerts) if any(alert.redo for alert in report.alerts) else None
    return replace(report, outcome=Outcome.INCOMPLETE, command=command)


def with_replay(stage: StageReport, command: str | None, number: int | None) -> StageReport:
    """Give each group the command that replays its first document. `number` is the stage's place among several."""
    groups = []
    for group in stage.groups:
        if command and group.culprits and group.culprits[0].file:
            rank = f"{number}:{group.culprits[0].rank}" if number else str(group.culprits[0].rank)
            group = replace(group, replay=with_options(command, "--rank", rank))
        groups.append(group)
    return replace(stage, groups=tuple(groups))


def with_leave_out(stages: Sequence[StageReport], command: str | None) -> Sequence[StageReport]:
    """Add the one command that leaves out all bad input, unless something else would still fail the run."""
    groups = [group for stage in stages for group in stage.groups]
    files = [name for group in groups if group.can_leave_out is LeaveOut.FILES for name in group.input_files]
    documents = sum(len(group.culprits) for group in groups if group.can_leave_out is LeaveOut.DOCUMENTS)
    if command is None or not (files or documents) or len(files) > _MAX_DROPS or any(map(blocks_the_run, groups)):
        return stages

    command = with_options(command, *(f"--drop-input={name}" for name in files))
    if documents:
        allowed = re.search(rf" {_SKIP} (\d+)", command.partition(" -- ")[0])
        budget = documents + (int(allowed[1]) if allowed else sum(len(stage.skipped) for stage in stages))
        command = with_options(without_option(command, _SKIP), _SKIP, str(budget))

    def offered(group: Group) -> Group:
        return replace(group, leave_out=command) if group.can_leave_out else group

    return [replace(stage, groups=tuple(map(offered, stage.groups))) for stage in stages]
