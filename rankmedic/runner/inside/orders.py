"""How a watcher has an attempt run in a process that may run others after it: a worker, or the user's script."""

import os
import resource
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from rankmedic.model.messages import Job, Returned, Start
from rankmedic.runner.inside.entry import note, run_attempt
from rankmedic.runner.shared import processes
from rankmedic.runner.shared.meter import Meter
from rankmedic.runner.shared.output import flush_standard_streams, printing_promptly

RankRunner = Callable[[Job, Start, Meter], None]
_MOST_DESCRIPTORS = 4


def send_order(control: "Connection[Any, Any]", message: object, descriptors: Sequence[int]) -> None:
    control.send(message)
    with socket.socket(fileno=os.dup(control.fileno())) as channel:
        socket.send_fds(channel, [b"."], descriptors)


def receive_order(control: "Connection[Any, Any]") -> tuple[Any, list[int]]:
    message = control.recv()
    with socket.socket(fileno=os.dup(control.fileno())) as channel:
        descriptors = socket.recv_fds(channel, 1, _MOST_DESCRIPTORS)[1]
    for descriptor in descriptors:
        os.set_inheritable(descriptor, False)
    return message, descriptors


@dataclass(frozen=True, slots=True)
class Outcome:
    code: int
    succeeded: bool
    leaves_work_behind: bool


@dataclass(frozen=True, slots=True)
class Order:
    job: Job
    start: Start
    memory: int
    output: int
    notes: int
    """The descriptors of the attempt's meter, and of its two pipes to the watcher."""

    def carry_out(self, run: RankRunner) -> Outcome:
        meter = Meter(self.job.steps, self.memory)
        with self._as_rank():
            code = run_attempt(partial(run, self.job, self.start, meter), meter, self.notes)
        return Outcome(code, meter.succeeded, meter.leaves_work_behind)

    def report_return(self, code: int) -> None:
        """Tell the watcher that the attempt is over, and that this process lives on."""
        peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
        note(self.notes, Returned(code, peak_memory=peak * 1024))
        for descriptor in (self.memory, self.output, self.notes):
            os.close(descriptor)

    @contextmanager
    def _as_rank(self) -> Iterator[None]:
        kept = [os.dup(1), os.dup(2)]
        marks = processes.marking_variable(self.job.stage, self.start.rank, self.start.attempt)
        os.environ.update(marks)
        os.dup2(self.output, 1)
        os.dup2(self.output, 2)
        try:
            with printing_promptly():
                yield
        finally:
            flush_standard_streams()
            for descriptor, own in enumerate(kept, 1):
                os.dup2(own, descriptor)
                os.close(own)
            for name in marks:
                os.environ.pop(name, None)
