"""What the page says of a run and of its stages, beyond the sentences that all outputs share. Pure."""

import heapq
from collections.abc import Sequence
from enum import StrEnum

from rankmedic.diagnosis.view import StageView, Straggler
from rankmedic.journal.attempts import Attempt
from rankmedic.model.messages import Progress
from rankmedic.model.report import Outcome, Report, StageReport
from rankmedic.text.commands import with_options, without_option
from rankmedic.text.words import SHORTEST_SHOWN

SLOWEST = 5
RANK_FIELD = "RANK_NUMBER"
"""Stands for the rank in a command, until the page's script fills it in."""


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


def rerun_command(report: Report, view: StageView) -> str | None:
    """Return the command that runs one rank of this stage and repairs nothing, with `RANK_FIELD` for the rank."""
    stage, earlier = view.report, report.stages[: report.stages.index(view.report)]
    wrong = {alert.logging_dir for alert in report.alerts if alert.certain}
    if any(not each.is_done or each.logging_dir in wrong for each in earlier) and not stage.groups:
        return None  # it would not start
    if not (report.command and report.command.startswith("rankmedic ")):
        return None
    name = f"{stage.logging_dir}:" if len(report.stages) > 1 else ""
    return with_options(without_option(report.command, "--redo"), "--ranks", f"{name}{RANK_FIELD}")


def slowest_ranks(view: StageView) -> list[Straggler]:
    """Go by each rank's longest attempt, also if that failed."""

    def longest(attempts: Sequence[Attempt]) -> Progress | None:
        own = (each.ended.progress for each in attempts if each.ended and each.run == attempts[-1].run)
        return max(filter(None, own), key=lambda each: each.seconds, default=None)

    found = ((rank, longest(attempts)) for rank, attempts in view.ledger.attempts.items())
    ranks = (Straggler(rank, each.seconds, each.host, each.input_file) for rank, each in found if each)
    return heapq.nlargest(
        SLOWEST, (each for each in ranks if each.seconds >= SHORTEST_SHOWN), key=lambda each: each.seconds
    )
