"""Joins what a ShadowLog and an event log say of the same job.

Only the first has the runs that never started, and only the second has what happened in the queue and most reasons.
"""

from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import SequenceMatcher
from functools import lru_cache
from math import inf

from rankmedic.analysis.condor.model import Entry, Run, State, Step
from rankmedic.analysis.condor.runs import QUEUE_EVENTS, SAME_FAILURE_SECONDS

_ZONE_STEP = 900
_WIDEST_ZONES = 15 * 3600
_ENDINGS = (State.TERMINATED, State.REQUEUED, State.EVICTED)


def clock_offset(jobs: Iterable[tuple[Sequence[Entry], Sequence[Entry]]]) -> int:
    """Finds how far the event log's clock is ahead of the ShadowLog's, as one may be in UTC and one local."""
    votes: Counter[int] = Counter()
    for shadow, events in jobs:
        for ending in _ENDINGS:
            ours, theirs = ([time for time, event in log if event.ending is ending] for log in (shadow, events))
            if ours and theirs:
                ahead = theirs[-1] - ours[-1]
                zones = round(ahead / _ZONE_STEP) * _ZONE_STEP
                # Zones differ by quarters of an hour. Any other difference is between two different endings.
                if abs(ahead - zones) <= 2 and abs(zones) <= _WIDEST_ZONES:
                    votes[zones] += 1
                break
    return max(votes, key=lambda zones: (votes[zones], -abs(zones)), default=0)


def merged(shadow: list[Run], events: list[Run]) -> list[Run]:
    runs: list[Run] = []
    ours = theirs = 0
    while ours < len(shadow) and theirs < len(events):
        one, other = shadow[ours], events[theirs]
        if _same(one, _latest_end(shadow, ours), other, _latest_end(events, theirs)):
            runs.append(_joined(one, other))
            ours, theirs = ours + 1, theirs + 1
        elif other.start < one.start or (other.start == one.start and _first_on_a_tie(other, one)):
            runs.append(other)
            theirs += 1
        else:
            runs.append(one)
            ours += 1
    return runs + shadow[ours:] + events[theirs:]


def _first_on_a_tie(other: Run, one: Run) -> bool:
    """Orders two runs of one second: the event log's goes first, unless the other is a false start that it lacks."""
    return other.opened_by in QUEUE_EVENTS or one.ending is not State.EVICTED


def _latest_end(runs: list[Run], index: int) -> float:
    run = runs[index]
    if run.ending:
        return run.end
    return max(run.end, runs[index + 1].start - 2) if index + 1 < len(runs) else inf


def _same(one: Run, one_end: float, other: Run, other_end: float) -> bool:
    if (
        one.opened_by in QUEUE_EVENTS
        or other.opened_by in QUEUE_EVENTS
        or (one.slot and other.slot and one.slot != other.slot)
    ):
        return False
    if one.ending and other.ending and (one.ending is State.TERMINATED) != (other.ending is State.TERMINATED):
        return one.ending is State.LEFT_QUEUE
    if other.path and one.has_start and one.ending and State.ACCEPTED not in one.path and one.path:
        return False  # The machine never took this one.
    # The shadow writes both logs, and starts before any event of its run. The schedd logs a hold after it has gone.
    slack = (
        SAME_FAILURE_SECONDS if other.opened_by in (Step.HELD, Step.REMOVED) and one.ending is not State.EVICTED else 1
    )
    if one.has_start and other.start < one.start - 1:
        return False
    return one.start <= other_end + 1 and other.start <= one_end + slack


def _joined(one: Run, other: Run) -> Run:
    causes = [cause for cause in (other.cause, one.cause) if cause]
    cause = max(causes, key=lambda cause: cause.priority, default=None)
    # The log that saw the end knows whether a disconnection was survived, and whether an eviction was harmless.
    ended = [run for run in (other, one) if run.ending not in (None, State.LEFT_QUEUE)] or [other, one]
    if ended[0].ending and ended[0].cause is None:
        cause = None
    return Run(
        start=min(one.start, other.start),
        end=max(one.end, other.end),
        opened_by=one.opened_by,
        path=list(_both(tuple(one.path), tuple(other.path))),
        ending=ended[0].ending or one.ending,
        cause=cause,
        survived=max((run.survived for run in ended), key=len),
        host=one.host or other.host,
        slot=one.slot or other.slot,
        resources=other.resources,
        has_start=one.has_start or other.has_start,
    )


@lru_cache(maxsize=1024)
def _both(one: tuple[State, ...], other: tuple[State, ...]) -> tuple[State, ...]:
    """Merges two paths into one that holds both in their order."""
    path: list[State] = []
    for tag, start, end, other_start, other_end in SequenceMatcher(None, one, other, autojunk=False).get_opcodes():
        path += one[start:end] if tag == "equal" else one[start:end] + other[other_start:other_end]
    return tuple(path)
