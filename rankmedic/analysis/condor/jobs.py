"""Judges a job by its runs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from rankmedic.analysis.condor.kinds import Kind
from rankmedic.analysis.condor.model import Cause, Error, Job, Outcome, Owner, Run, State, Step, Weight
from rankmedic.analysis.condor.runs import FINAL, QUEUE_STEPS

RERUN = 3600
"""Seconds. A failed job that starts again this soon, with no new submit event, is taken to be the same job."""

_AT_REST = FINAL | {State.HELD, State.HELD_OR_REMOVED, State.LEFT_QUEUE}
_NO_ENDING = Cause(Kind.NO_ENDING, Owner.UNKNOWN, Weight.SYMPTOM, "the job started again, and this run has no end")


def jobs_of(name: str, runs: Sequence[Run]) -> Iterator[Job]:
    """Usually one job. Each schedd numbers its own, and starts again at 1 when its queue is wiped."""
    own: list[Run] = []
    for run in runs:
        if own and own[-1].ending in FINAL and run.opener is not Step.SUBMITTED and not run.path:
            continue  # A shadow that only repeats the termination, or the release of a job that has gone.
        if own and _is_another(own[-1], run):
            yield _job(name, own)
            own = []
        own.append(run)
    yield _job(name, own)


def _is_another(last: Run, run: Run) -> bool:
    if run.opener is Step.SUBMITTED:
        # The schedd may write the submit event after the shadow has written its first line.
        return last.opener is Step.SUBMITTED or run.start > last.start + 2
    return last.ending in FINAL and (last.cause is None or last.ending is State.REMOVED or run.start > last.end + RERUN)


def _job(name: str, runs: list[Run]) -> Job:
    runs = [_closed(run, after) for run, after in zip(runs, [*runs[1:], None], strict=True)]
    last = next((run for run in reversed(runs) if run.opener is not Step.SUBMITTED), runs[-1])
    terminated = last.ending is State.TERMINATED
    outcome = Outcome.UNFINISHED if not terminated else Outcome.FAILED if last.cause else Outcome.SUCCEEDED
    errors = tuple(
        Error(cause.kind, cause.owner, outcome is not Outcome.SUCCEEDED, time, run.host, cause.detail)
        for run in runs
        for time, cause in (*run.survived, (run.end, run.cause))
        if cause
    )
    whole = runs[0].whole and runs[0].opener in (Step.SUBMITTED, Step.SHADOW_STARTED)
    whole = whole or any(run.opener is Step.SUBMITTED for run in runs)
    states = tuple(state for state, _ in groupby(_states(runs, whole))) or (State.RUNNING,)
    return Job(name, outcome, states, errors, tuple(runs), not whole, last.ending not in _AT_REST)


def _closed(run: Run, after: Run | None) -> Run:
    """A run that another follows is over, whether or not a log says how."""
    if run.ending or run.opener in QUEUE_STEPS or after is None or after.opener in QUEUE_STEPS:
        return run
    return replace(run, ending=State.EVICTED, cause=run.cause or _NO_ENDING)


def _states(runs: list[Run], whole: bool) -> Iterator[State]:
    before = None
    if whole:
        yield State.IDLE
    for run in runs:
        if run.opener is Step.RELEASED:
            # No event says that a job was submitted on hold.
            yield from (State.HELD, State.RELEASED, State.IDLE)
        elif run.opener not in QUEUE_STEPS:
            if before and not (run.opener is Step.REMOVED and before is State.HELD):
                yield State.IDLE
            yield from run.path
            if run.ending:
                yield run.ending
        before = run.ending
