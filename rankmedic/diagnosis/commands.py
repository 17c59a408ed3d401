"""Finishes a report, above all with the commands that a person can copy from it. Pure."""

import re
from collections.abc import Iterable
from dataclasses import replace

from rankmedic.model.alerts import Alert
from rankmedic.model.report import ENDED_AT_FAILURE, Group, Outcome, Report, StageReport
from rankmedic.text.commands import with_options

_MAX_DROPS = 20


def with_repairs(command: str | None, alerts: Iterable[Alert]) -> str | None:
    """Add the `--redo` of each alert that has one."""
    values = dict.fromkeys(alert.redo for alert in alerts if alert.redo)
    return command and with_options(command, *(word for value in values for word in ("--redo", value)))


def with_command(report: Report, command: str | None) -> Report:
    """Add the command that resumes the run and repairs its wrong output."""
    return replace(report, command=with_repairs(command, (alert for alert in report.alerts if alert.certain)))


def without_echo(report: Report) -> Report:
    """Leave out that the script ended at a failed stage, as long as the report shows that failure."""
    is_shown = any(not stage.is_done for stage in report.stages) or any(alert.certain for alert in report.alerts)
    return replace(
        report, warnings=tuple(text for text in report.warnings if not (is_shown and text == ENDED_AT_FAILURE))
    )


def failed_on_doubt(report: Report) -> Report:
    """Apply `--strict`. Only a `--redo` would give the command of a complete night anything to run."""
    if not (report.ok and report.alerts):
        return report
    command = with_repairs(report.command, report.alerts) if any(alert.redo for alert in report.alerts) else None
    return replace(report, outcome=Outcome.INCOMPLETE, command=command)


def with_group_commands(stage: StageReport, command: str | None, replay: str | None, number: int | None) -> StageReport:
    """`number` is the stage's place in a run of several."""
    documents = sum(len(group.culprits) for group in stage.groups)

    def replaying(group: Group) -> str | None:
        if not (replay and group.culprits and group.culprits[0].file):
            return None
        return with_options(replay, "--rank", f"{number}:" * bool(number) + str(group.culprits[0].rank))

    def leaving_out(group: Group) -> str | None:
        """Fill in the option that the group's advice names."""
        is_named_in_full = len(group.ranks) <= len(group.input_files) <= _MAX_DROPS
        if command and "--drop-input" in group.solution and is_named_in_full:
            return with_options(command, *(f"--drop-input={name}" for name in group.input_files))
        if command and "--skip-bad-documents" in group.solution:
            allowed = re.search(r" --skip-bad-documents (\d+)", command)
            budget = documents + (int(allowed[1]) if allowed else len(stage.skipped))
            return with_options(
                command.replace(allowed[0], "", 1) if allowed else command, "--skip-bad-documents", str(budget)
            )
        return None

    groups = (replace(group, replay=replaying(group), leave_out=leaving_out(group)) for group in stage.groups)
    return replace(stage, groups=tuple(groups))
