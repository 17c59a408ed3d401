"""Runs the ranks that are packed into one Slurm job, Ray task or pod."""

import signal
from collections.abc import Iterable, Iterator, Sequence

from rankmedic.model.messages import Exit, Heartbeat, Job, Start
from rankmedic.runner.watching.client import ServerClient

_LOOK_SECONDS = 0.1


def note_signals(numbers: Iterable[int]) -> Sequence[int]:
    """Return a list that grows by each of these signals that arrives."""
    received: list[int] = []
    for number in numbers:
        signal.signal(number, lambda number, _: received.append(number))
    return received


def updates_of(
    job: Job, starts: Iterable[Start], signals: Sequence[int], *, at_once: bool
) -> Iterator[Heartbeat | Exit]:
    """Run the ranks, and yield what there is to report. After a signal, no further rank is begun."""
    server = ServerClient(job)
    waiting = iter(starts)
    running = 0
    reported: dict[int, Heartbeat] = {}
    try:
        while True:
            while server.alive and not signals and (at_once or not running):
                start = next(waiting, None)
                if start is None:
                    break
                server.start(start)
                running += 1
            if not running:
                return
            exits = server.stop() if signals else server.exits(_LOOK_SECONDS)
            for ended in exits:
                running -= 1
                yield ended
            for heartbeat in server.heartbeats():
                if reported.get(heartbeat.rank) is not heartbeat:
                    reported[heartbeat.rank] = heartbeat
                    yield heartbeat
    finally:
        server.close()
