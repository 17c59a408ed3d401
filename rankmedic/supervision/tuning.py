"""Makes a night shorter by the order of its ranks, and says how to make the next one shorter or cheaper. Pure."""

import heapq
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from rankmedic.engines.base import JobRequest
from rankmedic.model.messages import Progress
from rankmedic.model.pins import Pin
from rankmedic.text.sealing import shown
from rankmedic.text.words import count, duration

_ALIKE = 1.25
"""Ranks whose sizes differ by less than this factor keep their order, since time does not follow size that closely."""
_LARGE_GAIN = 2
_HEADROOM = 1.5
_WORTH_SECONDS, _WORTH_MINUTES, _WORTH_GB = 5, 30, 2
_GIB = 1 << 30


def starting_order(ranks: Collection[int], sizes: Sequence[int], workers: int, per_job: int) -> Collection[int]:
    """The largest go first, so that none is left to hold up the end. With one worker, order can show in the output."""
    if workers == 1 or len(ranks) <= workers or not sizes:
        return ranks
    order = sorted(ranks, key=lambda rank: -sizes[rank])
    if sizes[order[0]] <= _ALIKE * sizes[order[-1]]:
        return ranks
    if per_job > 1:  # the ranks of a job run one after another, so each job gets large and small ones
        jobs = math.ceil(len(order) / per_job)
        return [rank for job in range(jobs) for rank in order[job::jobs]]
    # The smallest rank that has input soon gets to its end, and so shows early whether the whole pipeline works.
    order.insert(0, order.pop(max(place for place, rank in enumerate(order) if sizes[rank])))
    return order


@dataclass
class Usage:
    """What the ranks that succeeded under this supervisor have used."""

    ranks: int = 0
    seconds: float = 0
    peak_memory: int = 0
    longest: list[tuple[float, int]] = field(default_factory=list)
    """The times and numbers of the two longest."""

    def add(self, rank: int, progress: Progress) -> None:
        self.ranks, self.seconds = self.ranks + 1, self.seconds + progress.seconds
        self.peak_memory = max(self.peak_memory, progress.peak_memory)
        self.longest = heapq.nlargest(2, [*self.longest, (progress.seconds, rank)])


def advice(
    usage: Usage, pins: Sequence[Pin], workers: int, request: JobRequest | None, *, has_tasks: bool
) -> str | None:
    """Return one line on a whole stage, if the gain is large. With `has_tasks`, the user chose its size."""
    pin = pins[0] if len(pins) == 1 else None
    return (
        (pin and _one_large_file(usage, pin, workers))
        or (pin and has_tasks and _idle_ranks(usage, pin))
        or (request and (_too_much_memory(usage, request) or _too_much_time(usage, request)))
        or None
    )


def _one_large_file(usage: Usage, pin: Pin, workers: int) -> str | None:
    if len(usage.longest) < 2 or workers == 1:
        return None
    (seconds, rank), (next_seconds, _) = usage.longest
    even = max(next_seconds, usage.seconds / workers)
    own = {name: pin.size(name) or 0 for name in pin.shares(usage.ranks)(rank)}
    name = max(own, key=own.__getitem__, default="")
    others = (sum(pin.size(each) or 0 for each in pin.files) - sum(own.values())) / (usage.ranks - 1)
    is_the_cause = own and own[name] > _LARGE_GAIN * max(others, sum(own.values()) - own[name])
    if not is_the_cause or seconds < _LARGE_GAIN * even or seconds - even < _WORTH_SECONDS:
        return None
    return (
        f"{shown(name)} kept rank {rank} busy for {duration(seconds)}. Split it into {math.ceil(seconds / even)} "
        f"files, and the stage would take about {duration(even)}."
    )


def _idle_ranks(usage: Usage, pin: Pin) -> str | None:
    files = len(pin.order)
    if pin.only_new or pin.growing or not 0 < files <= usage.ranks / _LARGE_GAIN or usage.ranks - files < 4:
        return None
    return (
        f"{usage.ranks - files:,} of {count(usage.ranks, 'rank')} had no input file. On a new night, set tasks={files}."
    )


def _too_much_memory(usage: Usage, request: JobRequest) -> str | None:
    if not (request.memory_gb and usage.peak_memory):
        return None
    asked, used = request.memory_gb * request.cpus, usage.peak_memory / _GIB
    enough = math.ceil(4 * _HEADROOM * used / request.cpus) / 4
    if request.memory_gb < _LARGE_GAIN * enough or asked - enough * request.cpus < _WORTH_GB:
        return None
    return f"Each job asked for {asked:g} GB, and no rank used over {used:.1f} GB. Set {request.memory_option(enough)}."


def _too_much_time(usage: Usage, request: JobRequest) -> str | None:
    seconds = usage.longest[0][0]
    enough = 5 * math.ceil(2 * seconds * request.ranks_in_a_row / 60 / 5 or 1)
    if not request.minutes or request.minutes < max(_LARGE_GAIN * enough, enough + _WORTH_MINUTES):
        return None
    return (
        f"Each job asked for {duration(60 * request.minutes)}, and no rank took over {duration(seconds)}. "
        f"Set the time to {enough} minutes, and jobs may start sooner."
    )
