"""The fork server, whose forks are the workers. It has one thread and no storage client of its own.

A worker runs one attempt after another, so what its modules have loaded stays. It ends after any failure.
"""

import gc
import importlib
import os
import signal
import sys
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

from rankmedic.model.messages import Job, Start
from rankmedic.runner.inside.entry import entry_of
from rankmedic.runner.inside.orders import Order, RankRunner, receive_order, send_order
from rankmedic.runner.shared import processes
from rankmedic.runner.shared.meter import Meter
from rankmedic.runner.watching.threads import ThreadServer
from rankmedic.runner.watching.watcher import Watcher
from rankmedic.text.secrets import remember_secrets


class ForkServer(Watcher):
    def __init__(self, client: "Connection[object, object]", job: Job, run: RankRunner) -> None:
        super().__init__(client, job)
        self._run = run
        self._workers: dict[int, Connection[Any, Any]] = {}
        self._idle: list[int] = []

    def serve(self) -> None:
        try:
            super().serve()
        finally:
            self.end_idle_workers()

    def handle(self, request: object) -> None:
        if request is None:
            self.end_idle_workers()
        super().handle(request)

    def begin(self, start: Start, meter: Meter, output: int, notes: int) -> int:
        if start.needs_room:
            self.end_idle_workers()
        descriptors = [meter.descriptor, output, notes]
        pid = self._idle.pop() if self._idle else self._new_worker(descriptors)
        self.spared.discard(pid)
        with suppress(OSError):  # it has just died, which is reported as the attempt's end
            send_order(self._workers[pid], start, descriptors)
        return pid

    def returned(self, pid: int, *, is_being_killed: bool) -> None:
        self.spared.add(pid)
        if is_being_killed:
            self.kill(pid)
        else:
            self._idle.append(pid)

    def reaped(self, pid: int, code: int) -> None:
        super().reaped(pid, code)
        if pid in self._idle:
            self._idle.remove(pid)
        if control := self._workers.pop(pid, None):
            control.close()

    def end_idle_workers(self) -> None:
        """Kill the idle workers and wait for them, since a rank that follows may need their memory."""
        while self._idle:
            pid = self._idle.pop()
            self.kill(pid)
            os.waitpid(pid, 0)
            self.reaped(pid, 0)

    def _new_worker(self, of_attempt: list[int]) -> int:
        """Fork a worker, and return its id. The worker closes its copies of the descriptors `of_attempt`."""
        server = os.getpid()
        ours, theirs = Pipe()
        if pid := os.fork():
            theirs.close()
            self._workers[pid] = ours
            return pid
        code = 1
        try:
            os.setpgid(0, 0)
            processes.die_with_parent()
            processes.adopt_orphans()
            signal.set_wakeup_fd(-1)
            for number in self.caught:
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for control in (ours, *self._workers.values()):
                control.close()
            for descriptor in (self.wake, *of_attempt, *self.selector.get_map()):
                os.close(descriptor)  # type: ignore[arg-type]
            if os.getppid() == server:
                code = self._work(theirs)
        finally:
            os._exit(code & 0xFF)

    def _work(self, control: "Connection[Any, Any]") -> int:
        while True:
            start, descriptors = receive_order(control)
            order = Order(self.job, start, *descriptors)
            processes.mark_attempt(self.job.stage, start.rank, start.attempt)
            outcome = order.carry_out(self._run)
            if not outcome.succeeded or outcome.leaves_work_behind:
                return outcome.code
            processes.unmark()
            order.report_return(outcome.code)
            # What outlives a rank is a cache, which the collections of later ranks need not walk.
            gc.collect()
            gc.freeze()


class _FreshServer(ForkServer):
    """Has imported nothing of the user's, so it can serve one stage after another."""

    def __init__(self, client: "Connection[object, object]", job: Job) -> None:
        super().__init__(client, job, lambda job, start, meter: entry_of(job).run(job, start, meter))

    def handle(self, request: object) -> None:
        if isinstance(request, Job):
            self.end_idle_workers()
            with suppress(OSError):  # the script may have made the folder anew
                os.chdir(request.working_folder or ".")
            importlib.invalidate_caches()
            _preload(request)
            self.job = request
        else:
            super().handle(request)


def _preload(job: Job) -> None:
    remember_secrets(job.secrets)
    gc.disable()
    with suppress(Exception):  # each rank will meet the same error, and report it
        entry_of(job).preload(job)
    # Ranks then neither scan these objects when they collect garbage, nor copy the pages that hold them.
    gc.freeze()
    gc.enable()


def main() -> None:
    """The connection is named in the arguments, and first brings the `Job`."""
    client: Connection[object, object] = Connection(int(sys.argv[1]))
    job = client.recv()
    assert isinstance(job, Job)
    _preload(job)
    if job.forks:
        _FreshServer(client, job).serve()
    else:
        ThreadServer(client, job).serve()
