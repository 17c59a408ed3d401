"""The sentences that every rendering of a report shares."""

from collections.abc import Iterator
from dataclasses import replace

from rankmedic.model.alerts import AlertKind
from rankmedic.model.kinds import ExitType, Reaction
from rankmedic.model.report import WITHOUT_DOCUMENTS, Group, Outcome, RankState, Recovery, Report, StageReport
from rankmedic.text.ranges import Numbering, name_ranks
from rankmedic.text.words import SHORTEST_SHOWN, change, count, dropped_line, duration, ordinal, shared_folder, some

STATES = {
    RankState.RUNNING: "Still running",
    RankState.WAITING: "Waiting to run",
    RankState.INTERRUPTED: "Interrupted when the supervisor stopped",
    RankState.STOPPED_BY_SIBLING: "Stopped by another rank's failure",
    RankState.DIED_WITHOUT_LOG: "Interrupted when the supervisor died, before it had stored a log",
    RankState.LEFT_WITH_SCHEDULER: "Still with Slurm or Kubernetes (the same command picks them up)",
    RankState.NO_LOG: "No log (never started, still running or killed: this folder cannot tell)",
    RankState.NEVER_STARTED: "Never started",
    RankState.NOT_SELECTED: "Not selected by --ranks",
    RankState.ELSEWHERE: "Left to other machines",
}
_OWNERS = {
    "CODE": "the pipeline's author",
    "CONFIGURATION": "the pipeline's owner",
    "DATA": "the owner of the input",
    "ENVIRONMENT": "whoever maintains the environment",
    "PERSON": "whoever stopped it",
    "STORAGE": "whoever runs the storage",
    "SERVICE": "whoever runs the service",
    "NETWORK": "whoever runs the network",
    "NODE": "whoever runs the machines",
    "SCHEDULER": "whoever runs the cluster",
}
_OWNERS_BY_TYPE = {ExitType.USER_FAILURE: "the pipeline's owner", ExitType.PLATFORM_FAILURE: "the platform's owner"}


ALERT_HEADLINES = {
    AlertKind.OUTPUT_MISSING: "output is missing",
    AlertKind.OUTPUT_CHANGED: "output has changed",
    AlertKind.OUTPUT_SHARED: "output was overwritten",
    AlertKind.OUTPUT_LEFT_OVER: "an earlier attempt left output",
    AlertKind.OUTPUT_APPENDED: "a retry appended to its output",
    AlertKind.OUTPUT_UNSEEN: "a retry may have doubled output that cannot be seen",
    AlertKind.OUTPUT_OLDER: "older files lie among the output",
    AlertKind.OUTPUT_EMPTY: "some output is empty",
    AlertKind.ERROR_IN_LOG: "a success has an error in its log",
    AlertKind.INPUTS_FAILED: "failed inputs were left out",
    AlertKind.RETRY_DID_LESS: "a retry did less than the failed attempt",
    AlertKind.DOCUMENTS_DROPPED: "errors dropped many documents",
    AlertKind.DOCUMENTS_LOST: "documents were lost",
    AlertKind.DOCUMENTS_SKIPPED: "bad documents were skipped",
    AlertKind.SIDE_EFFECT_LOST: "a step's side effect may be lost",
    AlertKind.INPUT_UNREAD: "input was not read",
    AlertKind.INPUT_DOUBLED: "input was read twice",
    AlertKind.POSITIONS_DIFFER: "deduplication dropped the wrong documents",
    AlertKind.STALE: "output is out of date",
    AlertKind.INPUT_LATE: "input arrived late",
    AlertKind.INPUT_CHANGED: "input changed",
    AlertKind.INPUT_REPLACED: "input changed",
    AlertKind.INPUT_SKIPPED: "input was skipped",
    AlertKind.INPUT_UNPINNED: "input may have changed rank",
    AlertKind.INPUT_REWRITTEN: "input of an earlier night was written over",
    AlertKind.INPUT_REMOVED: "an input has left its list",
    AlertKind.INPUT_REPEATED: "input came twice",
    AlertKind.INDEX_MISSING: "an index was not seen",
    AlertKind.NIGHTS_BEHIND: "nights are out of date",
    AlertKind.NIGHT_OPEN: "an earlier night is still open",
    AlertKind.NOTHING_NEW: "a stage got no input",
    AlertKind.SETUP_CHANGED: "the pipeline changed after ranks completed",
    AlertKind.NOT_IN_POD: "the pods lacked a file or a variable",
    AlertKind.NOTHING_WRITTEN: "nothing was written",
    AlertKind.RANK_OUTLIER: "a rank differs from the others",
    AlertKind.VOLUME: "the count of documents or files is unusual",
    AlertKind.KEEP_RATE: "the share of documents kept is unusual",
    AlertKind.JOURNAL_DAMAGED: "the journal is damaged",
    AlertKind.NOT_CHECKED: "some output could not be checked",
}


def headline(report: Report) -> str:
    """Say which pipeline it is, what happened, and whether anyone must act. Alerts come first."""
    if not (report.stages or report.nights):
        sentence = f"{report.name} {report.stopped_because}."
        return sentence if report.outcome is Outcome.RUNNING else f"{sentence} Action needed."
    facts, lead = _facts(report), f"{report.name}:"
    if report.alerts:
        certain = report.alerts[0].certain
        titles = dict.fromkeys(ALERT_HEADLINES[alert.kind] for alert in report.alerts if alert.certain == certain)
        lead += f" {'WRONG OUTPUT' if certain else 'ALERT'}, {some(titles, 3)};"
    if report.outcome is Outcome.STOPPED:
        return f"{lead} stopped {report.stopped_because}, {facts}. Action needed."
    if report.outcome is Outcome.RUNNING:
        left = f", about {duration(report.seconds_remaining)} to go" if report.seconds_remaining else ""
        return f"{lead} still running, {facts}{left}."
    if report.did_what_was_asked:
        return f"{lead} the ranks that --ranks named are done, {facts}. Run without --ranks to finish the rest."
    if report.script_error:
        return f"{lead} {facts}, and the script itself failed. Action needed."
    if not report.ok:
        is_cut_short = not (report.alerts or report.nights) and all(stage.is_done for stage in report.stages)
        is_cut_short &= not report.unverified  # which is why it fails under --strict
        if is_cut_short:
            facts += ", but the run did not get to its end"
        return f"{lead} {facts}. Action needed."
    took = f" in {duration(report.seconds)}" if report.seconds else ""
    if report.follows_a_bad_night:
        took += ", the first good night after a bad one"
    if report.follows_a_bad_run:
        took += ", after an earlier run had failed"
    return f"{lead} {facts}{took}. {_closing_of_complete(report)}"


def _closing_of_complete(report: Report) -> str:
    if report.alerts:
        return "Check the output."
    if warnings := sum(len(stage.warnings) for stage in report.stages) + len(report.warnings):
        return f"{count(warnings, 'warning')} to read."
    if any(stage.checked for stage in report.unverified):
        return "The output was not checked."
    return "No action needed."


def _facts(report: Report) -> str:
    """Return the counts of the headline. The recovered ranks are among the complete ones, so they go in brackets."""
    recovered = sum(len(stage.recovered) for stage in report.stages)
    parts = [_tally(report)]
    if recovered and report.nights:
        parts.append(f"{count(recovered, 'rank')} recovered")
    elif recovered:
        parts[0] += f" ({recovered:,} recovered)"
    if report.ok and report.unverified:
        parts.append("not verified")
    failed = [stage for stage in report.stages if stage.groups]
    if failed and not report.nights:
        where = f" in {some((stage_name(stage, report) for stage in failed), 3)}" if len(report.stages) > 1 else ""
        parts.append(f"{sum(stage.failed for stage in failed):,} failed{where}{_novelty(report)}")
    if moved := sum(stage.moved for stage in report.stages):
        parts.append(f"{count(moved, 'file')} set aside")
    return ", ".join(parts)


def stage_name(stage: StageReport, report: Report) -> str:
    """Return the part of a stage's logging folder that tells it from the others."""
    return stage.logging_dir.removeprefix(f"{shared_folder([each.logging_dir for each in report.stages])}/")


def with_stages_by_importance(report: Report) -> Report:
    """For a message of limited size: the stages with a failure or an alert come first, and then the final one."""
    alerted = {alert.logging_dir for alert in report.alerts}

    def order(stage: StageReport) -> tuple[bool, bool]:
        return not (stage.groups or stage.logging_dir in alerted), stage is not report.stages[-1]

    return replace(report, stages=tuple(sorted(report.stages, key=order)))


def usage_line(report: Report) -> str:
    usage = report.usage
    amounts = (
        (usage.gpu_seconds, "of GPU time"),
        (usage.queue_seconds, "in queues"),
        (usage.lost_seconds, "of work lost"),
    )
    others = (f"{duration(seconds)} {what}" for seconds, what in amounts if seconds >= SHORTEST_SHOWN)
    return ", ".join([f"{duration(usage.core_seconds)} of core time", *others])


def _tally(report: Report) -> str:
    if nights := report.nights:
        good, skipped = sum(each.outcome is Outcome.COMPLETE for each in nights), sum(e.is_skipped for e in nights)
        bad = [each.date for each in nights if each.outcome is Outcome.INCOMPLETE]
        already = f" ({skipped:,} already)" if skipped else ""
        return f"{good:,} of {count(len(nights), 'night')} complete{already}{f', {some(bad, 5)} failed' if bad else ''}"
    return (
        f"{report.completed:,} of {count(report.world_size, 'rank')} complete" if report.world_size else "nothing new"
    )


def _novelty(report: Report) -> str:
    groups = [group for stage in report.stages for group in stage.groups]
    if any(group.is_new for group in groups):
        return " (new)" if all(group.is_new for group in groups) else " (partly new)"
    streak = max(group.nights_in_a_row or 0 for group in groups)
    return f" ({ordinal(streak)} night in a row)" if streak > 1 else ""


def night_line(report: Report) -> str:
    """Name the night by its date and its logging folder."""
    urls = [stage.logging_dir for stage in report.stages]
    folder = (shared_folder(urls) if urls[1:] else "") or "".join(urls[:1])
    return ", ".join(filter(None, [report.night, folder]))


def backfill_lines(report: Report) -> list[str]:
    """Give the nights that need a look first."""
    nights = sorted(report.nights, key=lambda night: (night.outcome is Outcome.COMPLETE, night.is_skipped))
    return [f"{night.date}: {night.summary}" for night in nights]


def alert_lines(report: Report) -> Iterator[tuple[str, str]]:
    """Yield each alert with a title, which names the stage where there are several."""
    shared = shared_folder([stage.logging_dir for stage in report.stages])
    for alert in report.alerts:
        where = f" in {alert.logging_dir.removeprefix(f'{shared}/')}" if len(report.stages) > 1 else ""
        yield f"{'Wrong output' if alert.certain else 'Alert'}{where}", alert.text


def warnings_of(stage: StageReport, report: Report) -> list[str]:
    """Return a stage's warnings, less those that an alert already gives."""
    alerts = {alert.text for alert in (*report.alerts, *report.known_alerts)}
    return [text for text in stage.warnings if text not in alerts]


def stage_line(stage: StageReport) -> str:
    if not stage.world_size:
        return f"{stage.logging_dir}: nothing new"
    verdict = "" if stage.completed < stage.world_size else ", verified" if stage.verified else ", not verified"
    return f"{stage.logging_dir}: {stage.completed:,} of {stage.world_size:,} complete{verdict}"


def unverified_line(stage: StageReport) -> str | None:
    return (reason := stage.unverified_because) and f"{reason[0].upper()}{reason[1:]}."


def documents_line(stage: StageReport) -> str | None:
    """Return, for one, `1,403 read (+2% from usual), 703 written (-50% from usual)`."""
    is_whole, parts = stage.completed == stage.world_size, []
    for verb in ("read", "written"):
        number, usual = getattr(stage.documents, verb), getattr(stage.usual_documents, verb)
        if number is not None:
            parts.append(
                f"{number:,} {verb}" + (f" ({change(number, usual)} from usual)" if usual and is_whole else "")
            )
    return ", ".join(parts) or None


def files_line(stage: StageReport) -> str | None:
    parts = []
    for number, usual, noun, verb in (
        (stage.files.read, stage.usual_files.read, "input", "done"),
        (stage.files.written, stage.usual_files.written, "file", "written"),
    ):
        if number and usual and stage.is_done:
            parts.append(f"{count(number, noun)} {verb} ({change(number, usual)} from usual)")
        elif number:
            parts.append(f"{count(number, noun)} {verb}")
    return ", ".join(parts) or None


def failed_inputs(group: Group, limit: int = 5) -> Iterator[str]:
    """Yield the documents or else the inputs that a group's ranks failed on, since its excerpt shows only the first."""
    yield from (f"Document: {culprit}" for culprit in group.culprits[:limit])
    if len(group.culprits) > limit:
        yield f"--json has the documents of {count(len(group.culprits) - limit, 'more rank')}."
    if len(group.input_files) > (3 if group.is_of_command else 1) and not group.culprits:
        is_all = len(group.input_files) <= 2 * limit
        yield f"Inputs: {', '.join(group.input_files[: 2 * limit])}{'' if is_all else ' and more'}"


def resume_without_command(report: Report) -> str | None:
    """Say how to follow the advice on a supervised run that was given an object, which no command can name."""
    has_advice = any(stage.groups for stage in report.stages) or any(
        each.redo or each.options for each in report.alerts
    )
    if report.command or report.ok or not (report.page and has_advice):
        return None
    return (
        "To resume, run the flow or program that started this run again. Give any option as a keyword of its call, "
        'such as redo="all" for --redo all.'
    )


def solution(group: Group) -> str:
    """Return the advice, without the part that one of the group's commands spells out."""
    return group.solution.removesuffix(WITHOUT_DOCUMENTS).strip() if group.leave_out else group.solution


def commands(group: Group) -> Iterator[str]:
    if group.replay:
        yield f"To replay it: {group.replay}"
    if group.leave_out:
        yield f"To resume without the bad input: {group.leave_out}"


def group_title(group: Group, limit: int | None = 20) -> str:
    many = f" ({len(group.ranks):,} ranks)" if len(group.ranks) > 1 else ""
    inputs = f", on {some(group.input_files, 3):.200}" if group.is_of_command else ""
    return f"{group.phrase}: {name_ranks(group.task_ids or group.ranks, limit)}{many}{inputs}"


def owner(group: Group) -> str:
    return _OWNERS.get(group.causer) or _OWNERS_BY_TYPE.get(group.type, "whoever is on call")


def outlook(group: Group) -> str:
    """What the supervisor decided or, where there was none, whether a plain rerun can help."""
    words = f"{count(group.attempts or 1, 'attempt')}. {group.decision}" if group.decision else _rerun(group)
    if group.is_new:
        return f"{words} This error is new."
    return f"{words} This error {group.history}." if group.history and group.history not in words else words


def _rerun(group: Group) -> str:
    if group.needs:
        return f"A rerun needs more {group.needs.replace('_', ' ').replace('gpu', 'GPU')}."
    if group.reaction is Reaction.NEVER_RETRY and group.type is not ExitType.USER_STOP:
        return "A rerun will fail in the same way."
    return "A rerun may work." if group.reaction is Reaction.RETRY_TO_MAX else "A rerun should work."


def recovery_line(recovery: Recovery, limit: int | None = 20) -> str:
    cost = count(recovery.retries, "retry", "retries") + f", {duration(recovery.seconds_lost)} of work lost"
    if recovery.seconds_saved:
        cost += f", {duration(recovery.seconds_saved)} saved by checkpoints"
    before = f"; {recovery.history}" if recovery.history else ""
    setting = f", with {recovery.setting}" if recovery.setting else ""
    return f"{name_ranks(recovery.task_ids or recovery.ranks, limit)} from {recovery.phrase}{setting} ({cost}{before})"


def state_lines(stage: StageReport, limit: int | None = 20) -> Iterator[str]:
    for state, words in STATES.items():
        if ranks := stage.ranks_in(state):
            yield f"{words}: {Numbering(stage.task_ids).name(ranks, limit)}"
    if stage.waiting_for:
        yield f"Waiting for {stage.waiting_for}"


def notes(stage: StageReport, report: Report, limit: int | None = 20) -> Iterator[tuple[str, str]]:
    """Yield all that a stage's report says besides its causes and unfinished ranks, each with a title."""
    yield from (("Documents", text) for text in filter(None, [documents_line(stage)]))
    yield from (("Files", text) for text in filter(None, [files_line(stage)]))
    yield from (("Failed inputs", f"listed in {url}") for url in filter(None, [stage.failed_inputs]))
    yield from (("Dropped", dropped_line(each)) for each in stage.dropped)
    yield from (("Not verified", text) for text in filter(None, [unverified_line(stage)]))
    yield from (("Pattern", text) for text in stage.findings)
    yield from (("Recovered", recovery_line(recovery, limit)) for recovery in stage.recoveries)
    yield from (("Decided", text) for text in stage.decisions)
    known = (alert for alert in report.known_alerts if alert.logging_dir == stage.logging_dir)
    yield from (("As on an earlier night", alert.text) for alert in known)
    yield from (("For next time", text) for text in filter(None, [stage.advice]))
    yield from (("Warning", text) for text in warnings_of(stage, report))
