"""The sentences that every rendering of a report shares."""

from collections.abc import Iterator

from rankmedic.model.kinds import ExitType, Reaction
from rankmedic.model.report import Group, Outcome, RankState, Recovery, Report, StageReport
from rankmedic.text.ranges import name_ranks
from rankmedic.text.words import count, duration

STATES = {
    RankState.RUNNING: "Still running",
    RankState.WAITING: "Waiting to run",
    RankState.INTERRUPTED: "Interrupted when the supervisor stopped",
    RankState.STOPPED_BY_SIBLING: "Stopped by another rank's failure",
    RankState.DIED_WITHOUT_LOG: "Died without a log",
    RankState.LEFT_WITH_SCHEDULER: "Left with Slurm, for the same command to adopt",
    RankState.NO_LOG: "No log (never started, still running or killed: this folder cannot tell)",
    RankState.NEVER_STARTED: "Never started",
    RankState.NOT_SELECTED: "Not among --ranks",
    RankState.ELSEWHERE: "Left to other machines",
}
_OWNERS = {
    "CODE": "the pipeline's author",
    "CONFIGURATION": "the pipeline's owner",
    "DATA": "the owner of the input",
    "ENVIRONMENT": "whoever keeps the environment",
    "PERSON": "whoever stopped it",
    "STORAGE": "whoever runs the storage",
    "SERVICE": "whoever runs the service",
    "NETWORK": "whoever runs the network",
    "NODE": "whoever runs the machines",
    "SCHEDULER": "whoever runs the cluster",
}
_OWNERS_BY_TYPE = {ExitType.USER_FAILURE: "the pipeline's owner", ExitType.PLATFORM_FAILURE: "the platform's owner"}


def headline(report: Report) -> str:
    """Which pipeline, what happened, and whether anyone must act."""
    tally = f"{report.completed:,} of {count(report.world_size, 'rank')} complete"
    failed = sum(stage.failed for stage in report.stages)
    recovered = sum(len(stage.recovered) for stage in report.stages)
    parts = [tally, failed and f"{failed:,} failed", recovered and f"{recovered:,} recovered"]
    facts = ", ".join(part for part in parts if isinstance(part, str))
    if not report.stages:
        return f"{report.name} {report.stopped_because}. Action needed."
    if report.outcome is Outcome.STOPPED:
        return f"{report.name}: stopped {report.stopped_because}, {facts}. Action needed."
    if report.outcome is Outcome.RUNNING:
        return f"{report.name}: still running, {facts}."
    if not report.ok:
        return f"{report.name}: {facts}. Action needed."
    warnings = sum(len(stage.warnings) for stage in report.stages) + len(report.warnings)
    took = f" in {duration(report.seconds)}" if report.seconds else ""
    return f"{report.name}: {facts}{took}. " + (
        f"{count(warnings, 'warning')} to read." if warnings else "No action needed."
    )


def stage_line(stage: StageReport) -> str:
    return f"{stage.logging_dir}: {stage.completed:,} of {stage.world_size:,} complete"


def group_title(group: Group, limit: int | None = 20) -> str:
    many = f" ({len(group.ranks):,} ranks)" if len(group.ranks) > 1 else ""
    return f"{group.phrase}: {name_ranks(group.ranks, limit)}{many}"


def owner(group: Group) -> str:
    return _OWNERS.get(group.causer) or _OWNERS_BY_TYPE.get(group.type, "whoever is on call")


def outlook(group: Group) -> str:
    """What the supervisor decided or, where there was none, whether a plain rerun can help."""
    words = f"{count(group.attempts or 1, 'attempt')}. {group.decision}" if group.decision else _rerun(group)
    return f"{words} This kind {group.history}." if group.history and group.history not in words else words


def _rerun(group: Group) -> str:
    if group.needs:
        return f"A rerun needs more {group.needs.replace('_', ' ').replace('gpu', 'GPU')}."
    if group.reaction is Reaction.NEVER_RETRY:
        return "A rerun will fail in the same way."
    return "A rerun may work." if group.reaction is Reaction.RETRY_TO_MAX else "A rerun should work."


def recovery_line(recovery: Recovery, limit: int | None = 20) -> str:
    cost = count(recovery.retries, "retry", "retries") + f", {duration(recovery.seconds_lost)} of work lost"
    before = f"; {recovery.history}" if recovery.history else ""
    setting = f", with {recovery.setting}" if recovery.setting else ""
    return f"{name_ranks(recovery.ranks, limit)} from {recovery.phrase}{setting} ({cost}{before})"


def state_lines(stage: StageReport, limit: int | None = 20) -> Iterator[str]:
    for state, words in STATES.items():
        if ranks := stage.ranks_in(state):
            yield f"{words}: {name_ranks(ranks, limit)}"


def notes(stage: StageReport, limit: int | None = 20) -> Iterator[tuple[str, str]]:
    """All that a stage's report says besides its causes and unfinished ranks, each with a title."""
    yield from (("Pattern", text) for text in stage.findings)
    yield from (("Recovered", recovery_line(recovery, limit)) for recovery in stage.recoveries)
    yield from (("Decided", text) for text in stage.decisions)
    yield from (("Warning", text) for text in stage.warnings)
