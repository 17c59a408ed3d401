"""The server for attempts that only start programs. Each has a thread, and speaks as those of the fork server do."""

import importlib
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from rankmedic.model.messages import HEARTBEAT_LOG_BYTES, HEARTBEAT_SECONDS, Exit, Heartbeat, Job, Start, State
from rankmedic.runner import processes
from rankmedic.runner.machine import machine
from rankmedic.runner.meter import Meter
from rankmedic.runner.programs import ProgramFailed, Programs
from rankmedic.runner.recorder import Recorder
from rankmedic.runner.stall import StallWatch

FIRST_HEARTBEAT_SECONDS = 0.1
"""A shorter attempt is not worth one."""
MAX_THREADS = 100_000
_CLEAN_UP_SECONDS = 2


@dataclass
class _Running:
    start: Start
    programs: Programs
    stall: StallWatch | None
    announced: int | None = None
    """The process that the last heartbeat named."""


class ThreadServer:
    def __init__(self, client: "Connection[object, object]", job: Job) -> None:
        self._client, self._job, self._entry = client, job, importlib.import_module(job.entry)
        self._running: dict[int, _Running] = {}
        self._lock, self._pool = threading.Lock(), ThreadPoolExecutor(MAX_THREADS)
        self._no_steps, self._environment = Meter(0), dict(os.environ)
        os.set_inheritable(client.fileno(), False)
        # A scheduler signals every process of a job, and the server must live to report the rank's end.
        for number in (signal.SIGTERM, *job.requeue_signals):
            signal.signal(number, lambda *_: None)
        limits = [limit / 5 for limit in (job.stall_timeout, job.rank_timeout) if limit]
        self._interval = min([HEARTBEAT_SECONDS, *limits])

    def serve(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()
        with suppress(EOFError, ConnectionError):
            while True:
                self._handle(self._client.recv())
        self._handle(None)
        deadline = time.monotonic() + _CLEAN_UP_SECONDS
        while self._running and time.monotonic() < deadline:
            time.sleep(0.01)
        os._exit(0)  # a thread may be in the middle of an upload

    def _handle(self, request: object) -> None:
        if not isinstance(request, Start):
            for each in (every := list(self._running.values())):
                each.programs.state = each.programs.state or State.STOPPED
            for each in every:
                each.programs.end(State.STOPPED)
            return
        programs = Programs(self._job.stage, request, Recorder(0, self._no_steps), self._environment)
        stall = StallWatch(self._job.stall_timeout) if self._job.stall_timeout else None
        self._running[request.rank] = _Running(request, programs, stall)
        self._pool.submit(self._attempt, request, programs)

    def _attempt(self, start: Start, programs: Programs) -> None:
        recorder, code = programs.recorder, 0
        try:
            if start.attempt > 1:
                rank = self._job.stage, start.rank, start.attempt
                processes.kill_trees(lambda table: processes.of_earlier_attempts(table, *rank))
            self._entry.run(self._job, start, programs)
            recorder.done = True
        except ProgramFailed as failure:
            code = failure.exit_code
        except BaseException:
            code = 1
            recorder.on_exception()
        ended = Exit(
            rank=start.rank,
            attempt=start.attempt,
            succeeded=recorder.done,
            exit_code=code,
            state=None if recorder.done else programs.state,
            progress=recorder.progress(),
            log="" if recorder.done else recorder.log(),
            machine=machine(),
            failed_calls=tuple(programs.failed_calls),
        )
        with self._lock, suppress(OSError):
            del self._running[start.rank]
            self._client.send(ended)

    def _watch(self) -> None:
        next_look = time.monotonic() + self._interval
        while True:
            time.sleep(min(FIRST_HEARTBEAT_SECONDS, self._interval))
            table = processes.ProcessTable() if time.monotonic() >= next_look else None
            for each in list(self._running.values()):
                recorder = each.programs.recorder
                if table:
                    self._look(each, table)
                if (
                    recorder.pid
                    and recorder.seconds >= FIRST_HEARTBEAT_SECONDS
                    and (table or each.announced != recorder.pid)
                ):
                    self._send_heartbeat(each)
            next_look = time.monotonic() + self._interval if table else next_look

    def _look(self, each: _Running, table: processes.ProcessTable) -> None:
        programs, recorder = each.programs, each.programs.recorder
        usage = table.usage_of_tree(programs.pid or 0) or processes.Usage(0, 0)
        recorder.peak_memory = max(recorder.peak_memory, usage.memory)
        limit = min(filter(None, (self._job.rank_timeout, each.start.timeout)), default=None)
        # While a file is fetched or uploaded there is no program, and the storage client has time limits of its own.
        activity = (programs.pid or recorder.seconds, recorder.activity(), programs.bytes_written())
        if limit and recorder.seconds >= limit:
            programs.end(State.TIMEOUT)
        elif each.stall and each.stall.stalled(recorder.seconds, activity, usage.cpu_seconds):
            recorder.on_stall()
            programs.end(State.STALLED)

    def _send_heartbeat(self, each: _Running) -> None:
        start, recorder = each.start, each.programs.recorder
        each.announced = recorder.pid
        heartbeat = Heartbeat(start.rank, start.attempt, recorder.progress(), recorder.log(HEARTBEAT_LOG_BYTES))
        with self._lock, suppress(OSError):
            if self._running.get(start.rank) is each:
                self._client.send(heartbeat)
