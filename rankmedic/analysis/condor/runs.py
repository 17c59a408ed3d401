"""Follows a job's entries in one kind of log, and divides them into runs."""

from collections.abc import Iterable

from rankmedic.analysis.condor.kinds import Kind
from rankmedic.analysis.condor.model import Cause, Entry, Note, Owner, Run, State, Step, Weight

AFTERMATH = 30
"""Seconds. A hold or removal that is logged this soon after an eviction is the reason for that eviction."""

QUEUE_STEPS = frozenset((Step.SUBMITTED, Step.RELEASED, Step.GAP))
FINAL = frozenset((State.TERMINATED, State.REMOVED))

_RANK = {None: -1} | {state: rank for rank, state in enumerate(State)}
_REQUESTS = frozenset((Step.DELAYED, Step.REFUSED, Step.ACCEPTED))
_OPENERS = QUEUE_STEPS | {Step.SHADOW_STARTED, Step.INPUT_STARTED, Step.EXECUTING, Step.HELD, Step.REMOVED}
_TROUBLES = frozenset((Step.REMOTE_ERROR, Step.EXCEPTION, Step.RECONNECT_FAILED, Step.EVICTED, Step.HELD, Step.REMOVED))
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
_DISCONNECTED = Cause(Kind.DISCONNECTED, Owner.SYSTEM, Weight.REASON, "the shadow lost its connection to the job")


def runs_of(entries: Iterable[Entry]) -> list[Run]:
    runs: list[Run] = []
    steps: set[Step] = set()
    for time, note in entries:
        step = note.step
        if runs and runs[-1].ending in FINAL and step in _TROUBLES:
            continue  # A late eviction event, or the removal of a finished job that was left in the queue.
        if not runs or _opens(runs[-1], steps, time, note):
            runs.append(Run(time, time, step, whole=step in _OPENERS))
            steps = set()
        elif step is Step.DISCONNECTED and steps == {Step.SHADOW_STARTED}:
            _take_over(runs)
        _apply(runs[-1], time, note)
        steps.add(step)
    return runs


def _opens(run: Run, steps: set[Step], time: int, note: Note) -> bool:
    """Whether the note begins another run, given the steps that this one has had."""
    step = note.step
    if step in QUEUE_STEPS or run.opener in QUEUE_STEPS:
        return True
    if step is Step.SHADOW_STARTED:
        return steps != {Step.SHADOW_STARTED}
    if step in _REQUESTS:
        return run.ending is not None
    if step is Step.INPUT_STARTED:
        return True
    if step is Step.EXECUTING:
        # A job that checkpoints itself starts again where it is.
        goes_on = Step.OUTPUT_STARTED in steps and note.slot is not None and note.slot == run.slot and not run.cause
        return run.ending is not None or (State.RUNNING in run.path and not goes_on)
    if step is Step.TERMINATED:
        return run.ending not in (None, State.TERMINATED)
    if step in _TROUBLES and run.ending:
        same_mishap = run.ending is State.EVICTED or step is Step.EVICTED
        return step in steps or step is Step.REMOTE_ERROR or time - run.end > AFTERMATH or not same_mishap
    return False


def _take_over(runs: list[Run]) -> None:
    """After the schedd restarts, a new shadow reconnects to the run that the old one left."""
    if len(runs) > 1 and runs[-2].ending in (None, State.EVICTED) and runs[-2].opener not in QUEUE_STEPS:
        runs.pop()
        runs[-1].ending = runs[-1].cause = None
    else:
        runs[-1].whole = False


def _apply(run: Run, time: int, note: Note) -> None:
    step, ending, cause, host, slot, resources = note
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
        cause = Cause(kind, Owner.UNKNOWN, Weight.HINT, "File transfer failed")
    elif step is Step.DISCONNECTED:
        if run.ending is None and run.path[-1:] != [State.DISCONNECTED]:
            _enter(run, State.DISCONNECTED)
            run.survived.append((time, cause or _DISCONNECTED))
        return
    if ending is State.TERMINATED:
        _terminate(run, time, cause)
    elif run.ending is not State.TERMINATED:
        if cause and (run.cause is None or cause.weight > run.cause.weight):
            _blame(run, cause)
        if _RANK[ending] > _RANK[run.ending]:
            run.ending = ending


def _enter(run: Run, state: State) -> None:
    if not run.path or run.path[-1] is not state:
        run.path.append(state)


def _transferred(run: Run) -> None:
    """The ShadowLog has the same line for both directions, and none for the start of the program."""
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
