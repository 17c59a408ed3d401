"""The step table: one row for each step, summed over the ranks. Pure."""

import re
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import replace
from itertools import chain

from rankmedic.journal.ledger import Ledger
from rankmedic.model.events import Result
from rankmedic.model.messages import Heartbeat, Progress, StepStatus
from rankmedic.model.report import StepRow
from rankmedic.text.words import SHORTEST_SHOWN, count, duration

HEADINGS = ("Node", "Class", "Received", "Sent", "Queued", "Status", "Time")


def steps_in_journal(
    ledger: Ledger, world_size: int, completed: Set[int], heartbeats: Mapping[int, Heartbeat], *, live: bool
) -> tuple[StepRow, ...]:
    """Each rank counts by its last attempt alone."""
    if not ledger.runs:
        return ()
    names = list(ledger.runs.values())[-1].opened.steps
    counted: dict[int, Progress] = {}
    raised: set[int] = set()
    for rank, attempts in ledger.attempts.eventful.items():
        last = attempts[-1]
        progress = last.ended.progress if last.ended else heartbeats[rank].progress if rank in heartbeats else None
        if progress and len(progress.steps) == len(names):
            counted[rank] = progress
            if last.result is Result.FAILED and rank not in completed:
                raised |= {place for place, step in enumerate(progress.steps) if step.status is StepStatus.ERROR}
    queued = _queued(ledger.files, world_size, completed, counted)
    clean = list(enumerate(ledger.attempts.clean_step_totals(len(names))))
    yielded = [total + sum(each.steps[place].yielded for each in counted.values()) for place, (total, _) in clean]
    seconds = [total + sum(each.steps[place].seconds for each in counted.values()) for place, (_, total) in clean]
    replayed = [each for progress in counted.values() for each in progress.replayed]
    unfinished = StepStatus.RUNNING if live and len(completed) < world_size else None
    rest = unfinished or (StepStatus.SUCCESS if completed or raised else StepStatus.STOPPED)
    return with_bottleneck(
        StepRow(
            node=name.node,
            cls=name.cls,
            received=yielded[place - 1] if place else 0,
            sent=yielded[place] if place + 1 < len(names) else 0,
            queued=queued.get(place),
            status=StepStatus.ERROR if place in raised else rest,
            seconds=round(seconds[place], 3),
            replayed=sum(each.calls for each in replayed if each.step == place),
            seconds_saved=round(sum(each.seconds for each in replayed if each.step == place), 3),
        )
        for place, name in enumerate(names)
    )


def _queued(
    files: Mapping[int, int], size: int, completed: Set[int], counted: Mapping[int, Progress]
) -> dict[int, int]:
    """The files that each reader has yet to open. A reader passes on all that comes before it, then reads its own."""
    queued = dict(files)
    for rank in chain(completed, (rank for rank in counted if rank not in completed)) if files else ():
        opened = counted[rank].files_opened if rank not in completed else sum(files.values())
        for place in sorted(files):
            taken = min(opened, len(range(rank, files[place], size)))
            queued[place], opened = queued[place] - taken, opened - taken
    return queued


def with_bottleneck(rows: Iterable[StepRow]) -> tuple[StepRow, ...]:
    every = list(rows)
    slowest = max(every, key=_whole_time, default=None)
    return tuple(
        replace(row, bottleneck=True) if row is slowest and _whole_time(row) >= SHORTEST_SHOWN else row for row in every
    )


def cells(row: StepRow) -> tuple[str, ...]:
    numbers = ("-" if number is None else f"{number:,}" for number in (row.received, row.sent, row.queued))
    node = f"{_name(row)} (bottleneck)" if row.bottleneck else _name(row)
    time = "-" if row.seconds is None else duration(row.seconds)
    if row.replayed:
        time += f" + {count(row.replayed, 'call')} replayed"
    return node, row.cls or "-", *numbers, row.status.value, time


def _whole_time(row: StepRow) -> float:
    return (row.seconds or 0) + row.seconds_saved


def _name(row: StepRow) -> str:
    """Without datatrove's leading emoji, on whose width terminals disagree."""
    return re.sub(r"^[^\w<]+ ", "", row.node)


def bottleneck_line(rows: Sequence[StepRow]) -> str | None:
    slowest = next((row for row in rows if row.bottleneck), None)
    if slowest is None or len(rows) < 2:
        return None
    share = _whole_time(slowest) / sum(map(_whole_time, rows))
    is_ambiguous = slowest.cls and sum(_name(row) == _name(slowest) for row in rows) > 1
    return f"Bottleneck: {slowest.cls if is_ambiguous else _name(slowest)}, with {share:.0%} of the steps' time."
