"""Formats jobs and their summary for a terminal."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from rankmedic.analysis.condor.clock import text_of
from rankmedic.analysis.condor.kinds import ADVICE
from rankmedic.analysis.condor.model import Error, Job, JobOutcome, Owner
from rankmedic.analysis.condor.summary import TOP_HOSTS, KindCount, Summary
from rankmedic.analysis.intervals import wilson
from rankmedic.outputs.terminal import excerpt_lines, line
from rankmedic.text.words import count

MAX_STATES = 16
MAX_ERRORS = 4

_COLOURS = {JobOutcome.SUCCEEDED: "green", JobOutcome.FAILED: "red", JobOutcome.UNFINISHED: "yellow"}


def urgency(job: Job) -> int:
    """Sorts lost jobs first, then those that may yet recover, those that did, and those with no error."""
    return 3 if not job.errors else 2 if job.outcome is JobOutcome.SUCCEEDED else int(job.pending)


def summary_lines(summary: Summary) -> Iterator[Text]:
    if not summary.jobs:
        yield line("No job is in these logs.", "bold")
        return
    outcomes = ", ".join(f"{summary.outcomes[outcome]:,} {outcome}" for outcome in JobOutcome)
    states = ", ".join(f"{number:,} {state}" for state, number in summary.last_states.most_common())
    yield line(f"{count(summary.jobs, 'job')}: {outcomes}{f' ({states})' if states else ''}.", "bold")
    whose = f" {' or '.join(dict.fromkeys(summary.owners))}" if summary.owners else ""
    yield line(
        f"Error rate: {_share(summary.with_errors / summary.jobs)}, "
        f"or {count(summary.with_errors, 'job')} with at least one{whose} error."
    )
    if summary.left_out:
        left = (count(summary.left_out[owner], f"{owner} error") for owner in Owner if summary.left_out[owner])
        yield line(f"Left out: {', '.join(left)}.")
    if summary.began_before_log:
        yield line(f"{count(summary.began_before_log, 'job')} began before the logs, so earlier errors are not seen.")
    kinds = summary.kinds
    if not kinds:
        return
    fatal = [f"{kind.kind} ({kind.owner}, {count(kind.fatal, 'job')})" for kind in kinds if kind.always_fatal]
    yield line(f"Always fatal: {', '.join(fatal) or 'none'}.", "red" if fatal else "")
    yield line(f"\n{'kind':<16} {'owner':<7} {'errors':>8} {'jobs':>8} {'fatal':>8} {'pending':>8}  recovery", "bold")
    for kind in kinds:
        numbers = " ".join(f"{number:>8,}" for number in (kind.errors, kind.jobs, kind.fatal, kind.pending))
        yield line(f"{kind.kind:<16} {kind.owner:<7} {numbers}  {_recovery(kind)}")
    for kind in kinds:
        if kind.fatal or kind.pending or summary.owners:
            yield from _advice_lines(kind)


def job_lines(job: Job, *, whole: bool = False) -> Iterator[Text]:
    """Formats one job. With `whole`, no state and no error is left out."""
    states = list(map(str, job.states if whole else _ends(job.states, MAX_STATES)))
    if not whole and len(job.states) > MAX_STATES:
        states.insert(MAX_STATES // 2, f"({len(job.states) - MAX_STATES:,} more)")
    marks = " (began before the log)" if job.began_before_log else ""
    yield line(f"{job.id} {job.outcome}{marks}", f"bold {_COLOURS[job.outcome]}") + line(f": {' > '.join(states)}")
    errors = job.errors if whole else job.errors[-MAX_ERRORS:]
    if len(errors) < len(job.errors):
        yield line(f"  {count(len(job.errors) - len(errors), 'earlier error')}, and then:")
    for error in errors:
        yield _error_line(error, job.pending)


def _error_line(error: Error, pending: bool) -> Text:
    fate = "pending" if pending else "fatal" if error.fatal else "recovered"
    where = f" on {error.host}" if error.host else ""
    return line(f"  {text_of(error.time)} {error.kind} ({error.owner}, {fate}){where}: {error.detail}")


def _advice_lines(kind: KindCount) -> Iterator[Text]:
    hosts = ", ".join(f"{host} ({number:,})" for host, number in kind.hosts.most_common(TOP_HOSTS))
    more = f" and {count(len(kind.hosts) - TOP_HOSTS, 'other host')}" if len(kind.hosts) > TOP_HOSTS else ""
    yield line(f"\n{kind.kind} ({kind.owner})", "bold") + line(f" on {hosts}{more}" if hosts else "")
    yield from excerpt_lines(f"{kind.example_job}: {kind.example.detail}")
    yield line(f"  {ADVICE[kind.kind]}")


def _recovery(kind: KindCount) -> str:
    if not kind.decided:
        return "not yet known"
    low, high = wilson(kind.recovered, kind.decided)
    return f"{_share(kind.recovered / kind.decided)} ({_share(low)} to {_share(high)})"


def _share(share: float) -> str:
    """Formats a share so that only none is 0% and only all is 100%."""
    if share in (0, 1) or 0.01 <= share <= 0.99:
        return f"{share:.0%}"
    return f"{min(max(share, 0.0001), 0.9999):.2%}"


def _ends(items: Sequence[str], limit: int) -> Sequence[str]:
    return items if len(items) <= limit else [*items[: limit // 2], *items[-limit // 2 :]]
