"""Follows a job's entries in one kind of log, and divides them into runs."""

from collections.abc import Iterable

from rankmedic.analysis.condor.kinds import Kind
from rankmedic.analysis.condor.model import Cause, Entry, Event, Owner, Priority, Run, State, Step

SAME_FAILURE_SECONDS = 30
"""A hold or removal that is logged this soon after an eviction is the reason for that eviction."""

QUEUE_EVENTS = frozenset((Step.SUBMITTED, Step.RELEASED, Step.GAP))
FINAL = frozenset((State.TERMINATED, State.REMOVED))

_RANK = {None: -1} | {state: rank for rank, state in enumerate(State)}
_REQUESTS = frozenset((Step.DELAYED, Step.REFUSED, Step.ACCEPTED))
_OPENERS = QUEUE_EVENTS | {Step.SHADOW_STARTED, Step.INPUT_STARTED, Step.EXECUTING, Step.HELD, Step.REMOVED}
_FAILURES = frozenset((Step.REMOTE_ERROR, Step.EXCEPTION, Step.RECONNECT_FAILED, Step.EVICTED, Step.HELD, Step.REMOVED))
_STATES = {
    Step.DELAYED: State.DELAYED,
    Step.REFUSED: State.REFUSED,
    Step.ACCEPTED: State.ACCEPTED,
    Step.INPUT_STARTED: State.INPUT_TRANSFER,
    Step.EXECUTING: State.RUNNING,
    Step.OUTPUT_STARTED: State.OUTPUT_TRANSFER,
    Step.SUSPENDED: State.SUSPENDED,
    Step.RESUMED: State.RUNNING,
    Step.RECONNECTED: State.RUNNING,
}
_TRANSFERS = {Kind.INPUT_TRANSFER: State.INPUT_TRANSFER, Kind.OUTPUT_TRANSFER: State.OUTPUT_TRANSFER}
_DISCONNECTED = Cause(Kind.DISCONNECTED, Owner.SYSTEM, Priority.REASON, "the shadow lost its connection to the job")


def runs_of(entries: Iterable[Entry]) -> list[Run]:
    runs: list[Run] = []
    seen: set[Step] = set()
    for time, event in entries:
        step = event.step
        if runs and runs[-1].ending in FINAL and step in _FAILURES:
            continue  # A late eviction event, or the removal of a finished job that was left in the queue.
        if not runs or _opens(runs[-1], seen, time, event):
            runs.append(Run(time, time, step, has_start=step in _OPENERS))
            seen = set()
        elif step is Step.DISCONNECTED and seen == {Step.SHADOW_STARTED}:
            _take_over(runs)
        _apply(runs[-1], time, event)
        seen.add(step)
    return runs


def _opens(run: Run, seen: set[Step], time: int, event: Event) -> bool:
    """Tells whether an event begins another run, given the events that this run has had."""
    step = event.step
    if step in QUEUE_EVENTS or run.opened_by in QUEUE_EVENTS:
        return True
    if step is Step.SHADOW_STARTED:
        return seen != {Step.SHADOW_STARTED}
    if step in _REQUESTS:
        return run.ending is not None
    if step is Step.INPUT_STARTED:
        return True
    if step is Step.EXECUTING:
        # A job that checkpoints itself starts again where it is.
        goes_on = Step.OUTPUT_STARTED in seen and event.slot is not None and event.slot == run.slot and not run.cause
        return run.ending is not None or (State.RUNNING in run.path and not goes_on)
    if step is Step.TERMINATED:
        return run.ending not in (None, State.TERMINATED)
    if step in _FAILURES and run.ending:
        same_failure = run.ending is State.EVICTED or step is Step.EVICTED
        return step in seen or step is Step.REMOTE_ERROR or time - run.end > SAME_FAILURE_SECONDS or not same_failure
    return False


def _take_over(runs: list[Run]) -> None:
    """Joins a new shadow's run to the one that it reconnects to, after the schedd has restarted."""
    if len(runs) > 1 and runs[-2].ending in (None, State.EVICTED) and runs[-2].opened_by not in QUEUE_EVENTS:
        runs.pop()
        runs[-1].ending = runs[-1].cause = None
    else:
        runs[-1].has_start = False


def _apply(run: Run, time: int, event: Event) -> None:
    step, ending, cause, host, slot, resources = event
    run.end = time
    if host:
        # An old event log has addresses for good runs and names in its errors. Mixed, they would be two hosts.
        run.host = host if step is Step.EXECUTING else run.host or host
        run.slot = run.slot or slot
    run.resources += resources
    if step in _STATES:
        if run.ending is None:
            _enter(run, _STATES[step])
    elif step is Step.TRANSFERRED:
        _transferred(run)
    elif step is Step.TRANSFER_FAILED:
        kind = Kind.OUTPUT_TRANSFER if State.RUNNING in run.path else Kind.INPUT_TRANSFER
        cause = Cause(kind, Owner.UNKNOWN, Priority.HINT, "File transfer failed")
    elif step is Step.DISCONNECTED:
        if run.ending is None and run.path[-1:] != [State.DISCONNECTED]:
            _enter(run, State.DISCONNECTED)
            run.survived.append((time, cause or _DISCONNECTED))
        return
    if ending is State.TERMINATED:
        _terminate(run, time, cause)
    elif run.ending is not State.TERMINATED:
        if cause and (run.cause is None or cause.priority > run.cause.priority):
            _blame(run, cause)
        if _RANK[ending] > _RANK[run.ending]:
            run.ending = ending


def _enter(run: Run, state: State) -> None:
    if not run.path or run.path[-1] is not state:
        run.path.append(state)


def _transferred(run: Run) -> None:
    """Works out the direction of a finished transfer, as the ShadowLog has the same line for both."""
    if run.ending is not None:
        return
    if run.path[-1:] == [State.ACCEPTED]:
        run.path += State.INPUT_TRANSFER, State.RUNNING
    elif run.path:
        _enter(run, State.OUTPUT_TRANSFER)
    else:  # The log began in mid-run, so this may be either.
        run.path.append(State.RUNNING)


def _blame(run: Run, cause: Cause) -> None:
    if run.path[-1:] == [State.DISCONNECTED] and cause.kind is Kind.CONNECTION_LOST and run.cause is None:
        run.survived.pop()  # The disconnection was the start of this error.
    if cause.kind in _TRANSFERS and run.path and run.ending is None:
        _enter(run, _TRANSFERS[cause.kind])
    run.cause = cause


def _terminate(run: Run, time: int, cause: Cause | None) -> None:
    if run.ending is State.TERMINATED:
        return  # HTCondor logs a termination at least once.
    if run.cause:
        run.survived.append((time, run.cause))
    if run.path[-1:] == [State.ACCEPTED]:
        run.path.append(State.RUNNING)
    run.ending, run.cause = State.TERMINATED, cause
