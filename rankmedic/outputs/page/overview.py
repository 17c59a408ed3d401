"""What the page says of a run and of its stages, beyond the sentences that all outputs share. Pure."""

import heapq
import re
from enum import StrEnum

from rankmedic.diagnosis.view import StageView, Straggler
from rankmedic.model.events import Result
from rankmedic.model.report import Group, Outcome, Report, StageReport
from rankmedic.text.commands import with_options

SLOWEST = 5
RANK_FIELD = "RANK_NUMBER"
"""Stands for the rank in a command, until the page's script fills it in."""

_FOR_CLUSTERS = re.compile(r"On (?:Slurm|a cluster)\b.*?\.(?: |$)")


class Tone(StrEnum):
    GOOD = "good"
    DOUBTFUL = "doubtful"
    BAD = "bad"
    IDLE = "idle"


def verdict(report: Report) -> tuple[Tone, str]:
    """Answer in a word or two whether the night is good."""
    if any(alert.certain for alert in report.alerts):
        return Tone.BAD, "Wrong output"
    if report.outcome is Outcome.RUNNING:
        return Tone.DOUBTFUL, "Running"
    if not report.ok:
        return Tone.BAD, report.outcome.value.capitalize()
    if report.alerts:
        return Tone.DOUBTFUL, "Complete, with alerts"
    return (Tone.DOUBTFUL, "Complete, not verified") if report.unverified else (Tone.GOOD, "Complete")


def stage_verdict(stage: StageReport, report: Report) -> tuple[Tone, str]:
    alerts = tuple(alert for alert in report.alerts if alert.logging_dir == stage.logging_dir)
    if stage.running or stage.waiting:
        return Tone.DOUBTFUL, "Running"
    if stage.groups:
        return Tone.BAD, "Failed"
    if len(stage.never_started) + len(stage.not_selected) == stage.world_size:
        return Tone.IDLE, "Never started"
    outcome = Outcome.COMPLETE if stage.is_done else Outcome.INCOMPLETE
    return verdict(Report(name="", outcome=outcome, stages=(stage,), alerts=alerts))


def solution(group: Group, view: StageView) -> str:
    """Return the advice, without what holds only on a cluster if the stage ran on one machine."""
    is_local = bool(view.ledger.runs) and not any(log.opened.queues for log in view.ledger.runs.values())
    return _FOR_CLUSTERS.sub("", group.solution).strip() if is_local else group.solution


def rerun_command(report: Report, view: StageView) -> str | None:
    """Return the command that runs one rank of this stage, with `RANK_FIELD` in place of the rank."""
    if not (report.command and report.command.startswith("rankmedic ")):
        return None
    stage = f"{view.report.logging_dir}:" if len(report.stages) > 1 else ""
    return with_options(report.command, "--ranks", f"{stage}{RANK_FIELD}")


def slowest_ranks(view: StageView) -> list[Straggler]:
    ends = ((rank, attempts[-1].ended) for rank, attempts in view.ledger.attempts.items())
    ranks = (
        Straggler(rank, end.progress.seconds, end.progress.host, end.progress.input_file)
        for rank, end in ends
        if end and end.progress and end.result is Result.SUCCEEDED
    )
    return heapq.nlargest(SLOWEST, ranks, key=lambda each: each.seconds)
