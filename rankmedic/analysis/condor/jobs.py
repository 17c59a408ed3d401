"""Judges a job by its runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from rankmedic.analysis.condor.kinds import Kind
from rankmedic.analysis.condor.model import Cause, Error, Job, JobOutcome, Owner, Priority, Run, State, Step
from rankmedic.analysis.condor.runs import FINAL, QUEUE_EVENTS

RERUN_SECONDS = 3600
"""A failed job that starts again this soon, with no new submit event, is taken to be the same job."""

_AT_REST = FINAL | {State.HELD, State.HELD_OR_REMOVED, State.LEFT_QUEUE}
_NO_ENDING = Cause(Kind.NO_ENDING, Owner.UNKNOWN, Priority.SYMPTOM, "the job started again, and this run has no end")


def jobs_of(name: str, runs: Sequence[Run]) -> Iterator[Job]:
    """Divides the runs of one id into jobs. Ids recur, as each schedd starts at 1 whenever its queue is wiped."""
    own: list[Run] = []
    for run in runs:
        if own and own[-1].ending in FINAL and run.opened_by is not Step.SUBMITTED and not run.path:
            continue  # A shadow that only repeats the termination, or the release of a job that has gone.
        if own and _is_another(own[-1], run):
            yield _job(name, own)
            own = []
        own.append(run)
    yield _job(name, own)


def _is_another(last: Run, run: Run) -> bool:
    if run.opened_by is Step.SUBMITTED:
        # The schedd may write the submit event after the shadow has written its first line.
        return last.opened_by is Step.SUBMITTED or run.start > last.start + 2
    return last.ending in FINAL and (
        last.cause is None or last.ending is State.REMOVED or run.start > last.end + RERUN_SECONDS
    )


def _job(name: str, runs: list[Run]) -> Job:
    runs = [_closed(run, after) for run, after in zip(runs, [*runs[1:], None], strict=True)]
    last = next((run for run in reversed(runs) if run.opened_by is not Step.SUBMITTED), runs[-1])
    terminated = last.ending is State.TERMINATED
    outcome = JobOutcome.UNFINISHED if not terminated else JobOutcome.FAILED if last.cause else JobOutcome.SUCCEEDED
    errors = tuple(
        Error(cause.kind, cause.owner, outcome is not JobOutcome.SUCCEEDED, time, run.host, cause.detail)
        for run in runs
        for time, cause in (*run.survived, (run.end, run.cause))
        if cause
    )
    has_start = runs[0].has_start and runs[0].opened_by in (Step.SUBMITTED, Step.SHADOW_STARTED)
    has_start = has_start or any(run.opened_by is Step.SUBMITTED for run in runs)
    states = tuple(state for state, _ in groupby(_states(runs, has_start))) or (State.RUNNING,)
    return Job(name, outcome, states, errors, tuple(runs), not has_start, last.ending not in _AT_REST)


def _closed(run: Run, after: Run | None) -> Run:
    """Ends a run that another one follows, even if no log says how it ended."""
    if run.ending or run.opened_by in QUEUE_EVENTS or after is None or after.opened_by in QUEUE_EVENTS:
        return run
    return replace(run, ending=State.EVICTED, cause=run.cause or _NO_ENDING)


def _states(runs: list[Run], has_start: bool) -> Iterator[State]:
    before = None
    if has_start:
        yield State.IDLE
    for run in runs:
        if run.opened_by is Step.RELEASED:
            # No event says that a job was submitted on hold.
            yield from (State.HELD, State.RELEASED, State.IDLE)
        elif run.opened_by not in QUEUE_EVENTS:
            if before and not (run.opened_by is Step.REMOVED and before is State.HELD):
                yield State.IDLE
            yield from run.path
            if run.ending:
                yield run.ending
        before = run.ending
