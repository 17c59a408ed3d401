"""Makes a night shorter by the order of its ranks, and says how to make the next one shorter or cheaper. Pure."""

import heapq
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from rankmedic.model.engines import JobRequest
from rankmedic.model.messages import Progress
from rankmedic.model.pins import Pin
from rankmedic.text.names import shown_name
from rankmedic.text.words import count, duration

_ALIKE = 1.25
"""Ranks whose sizes differ by less than this factor keep their order, since time does not follow size that closely."""
_LARGE_GAIN = 2
_HEADROOM = 1.5
# A smaller saving than these is not worth any advice.
_WORTH_SECONDS = 5
_WORTH_MINUTES = 30
_WORTH_GB = 2
_GIB = 1 << 30


def starting_order(ranks: Collection[int], sizes: Sequence[int], workers: int, per_job: int) -> Collection[int]:
    """Put the largest ranks first, so that none is left to hold up the end.

    With one worker the order stays as it is, since it can show in the output.
    """
    if workers == 1 or len(ranks) <= workers or not sizes:
        return ranks
    order = sorted(ranks, key=lambda rank: -sizes[rank])
    if sizes[order[0]] <= _ALIKE * sizes[order[-1]]:
        return ranks
    if per_job > 1:  # the ranks of a job run one after another, so each job gets large and small ones
        jobs = math.ceil(len(order) / per_job)
        return [rank for job in range(jobs) for rank in order[job::jobs]]
    # The smallest rank that has input soon gets to its end, and so shows early whether the whole pipeline works.
    place_of_smallest = max(place for place, rank in enumerate(order) if sizes[rank])
    order.insert(0, order.pop(place_of_smallest))
    return order


@dataclass
class RankTotals:
    """What the ranks that succeeded under this supervisor have used."""

    ranks: int = 0
    seconds: float = 0
    peak_memory: int = 0
    longest: list[tuple[float, int]] = field(default_factory=list)
    """The seconds and the rank of the two that took longest."""

    def add(self, rank: int, progress: Progress) -> None:
        self.ranks += 1
        self.seconds += progress.seconds
        self.peak_memory = max(self.peak_memory, progress.peak_memory)
        self.longest = heapq.nlargest(2, [*self.longest, (progress.seconds, rank)])


def advice(
    totals: RankTotals, pins: Sequence[Pin], workers: int, request: JobRequest | None, *, has_tasks: bool
) -> str | None:
    """Return one line of advice on a stage, if the gain is large. `has_tasks` says that the user chose its size."""
    if len(pins) == 1:
        if text := _one_large_file(totals, pins[0], workers):
            return text
        if has_tasks and (text := _idle_ranks(totals, pins[0])):
            return text
    if request:
        return _too_much_memory(totals, request) or _too_much_time(totals, request)
    return None


def _one_large_file(totals: RankTotals, pin: Pin, workers: int) -> str | None:
    if len(totals.longest) < 2 or workers == 1:
        return None
    (seconds, rank), (next_seconds, _) = totals.longest
    seconds_if_split = max(next_seconds, totals.seconds / workers)
    sizes = {name: pin.size(name) or 0 for name in pin.shares(totals.ranks)(rank)}
    if not sizes:
        return None
    largest = max(sizes, key=lambda name: sizes[name])
    rank_bytes = sum(sizes.values())
    mean_of_other_ranks = (sum(pin.size(each) or 0 for each in pin.files) - rank_bytes) / (totals.ranks - 1)
    is_the_cause = sizes[largest] > _LARGE_GAIN * max(mean_of_other_ranks, rank_bytes - sizes[largest])
    if not is_the_cause or seconds < _LARGE_GAIN * seconds_if_split or seconds - seconds_if_split < _WORTH_SECONDS:
        return None
    parts = math.ceil(seconds / seconds_if_split)
    return (
        f"{shown_name(largest)} kept rank {rank} busy for {duration(seconds)}. Split it into {parts} "
        f"files, and the stage would take about {duration(seconds_if_split)}."
    )


def _idle_ranks(totals: RankTotals, pin: Pin) -> str | None:
    files = len(pin.order)
    if pin.only_new or pin.growing or not 0 < files <= totals.ranks / _LARGE_GAIN or totals.ranks - files < 4:
        return None
    idle = totals.ranks - files
    return f"{idle:,} of {count(totals.ranks, 'rank')} had no input file. On a new night, set tasks={files}."


def _too_much_memory(totals: RankTotals, request: JobRequest) -> str | None:
    if not (request.memory_gb and totals.peak_memory):
        return None
    asked = request.memory_gb * request.cpus
    used = totals.peak_memory / _GIB
    enough = math.ceil(4 * _HEADROOM * used / request.cpus) / 4  # for each CPU, in steps of 0.25 GB
    if request.memory_gb < _LARGE_GAIN * enough or asked - enough * request.cpus < _WORTH_GB:
        return None
    return f"Each job asked for {asked:g} GB, and no rank used over {used:.1f} GB. Set {request.memory_option(enough)}."


def _too_much_time(totals: RankTotals, request: JobRequest) -> str | None:
    seconds = totals.longest[0][0]
    enough = 5 * math.ceil(2 * seconds * request.ranks_in_a_row / 60 / 5 or 1)  # in steps of 5 minutes
    if not request.minutes or request.minutes < max(_LARGE_GAIN * enough, enough + _WORTH_MINUTES):
        return None
    return (
        f"Each job asked for {duration(60 * request.minutes)}, and no rank took over {duration(seconds)}. "
        f"Set the time to {enough} minutes, and jobs may start sooner."
    )
