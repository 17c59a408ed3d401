"""The fork server, which runs each attempt in a fork of itself. It has one thread and no storage client of its own."""

import gc
import importlib
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection

from rankmedic.model.messages import Job, Start
from rankmedic.runner import processes
from rankmedic.runner.entry import entry_of, run_attempt
from rankmedic.runner.meter import Meter
from rankmedic.runner.output import buffer_heavy_printing
from rankmedic.runner.threads import ThreadServer
from rankmedic.runner.watcher import Watcher
from rankmedic.text.secrets import remember_secrets


class ForkServer(Watcher):
    def __init__(self, client: "Connection[object, object]", job: Job, run: Callable[[Start, Meter], None]) -> None:
        super().__init__(client, job)
        self._run = run

    def begin(self, start: Start, meter: Meter, output: int, notes: int) -> int:
        server, code = os.getpid(), 1
        if pid := os.fork():
            return pid
        try:
            os.setpgid(0, 0)
            processes.die_with_parent()
            processes.adopt_orphans()
            processes.mark_attempt(self.job.stage, start.rank, start.attempt)
            signal.set_wakeup_fd(-1)
            for number in self.caught:
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for descriptor in (self.wake, *self.selector.get_map()):
                os.close(descriptor)  # type: ignore[arg-type]
            os.dup2(output, 1)
            os.dup2(output, 2)
            buffer_heavy_printing()
            if os.getppid() == server:
                code = run_attempt(partial(self._run, start, meter), meter, notes)
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(code & 0xFF)


class _FreshServer(ForkServer):
    """Has imported nothing of the user's, so it can serve one stage after another."""

    def __init__(self, client: "Connection[object, object]", job: Job) -> None:
        super().__init__(client, job, lambda start, meter: entry_of(self.job).run(self.job, start, meter))

    def handle(self, request: object) -> None:
        if isinstance(request, Job):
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
    (_FreshServer if job.forks else ThreadServer)(client, job).serve()
