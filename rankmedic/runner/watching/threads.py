"""The server for attempts that only start programs. Each has a thread, and the messages are the fork server's."""

import importlib
import os
import signal
import threading
import time
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from itertools import count
from multiprocessing.connection import Connection

from rankmedic.model.messages import Exit, Job, Start, State
from rankmedic.runner.shared import processes
from rankmedic.runner.shared.meter import Meter
from rankmedic.runner.shared.signals import SignalLog, ToldToEnd
from rankmedic.runner.watching.attempt import WatchedAttempt, check_interval, kill_earlier_attempts
from rankmedic.runner.watching.programs import ProgramFailed, Programs
from rankmedic.runner.watching.recorder import Recorder

FIRST_HEARTBEAT_SECONDS = 0.1
"""A shorter attempt is not worth a heartbeat."""
MAX_THREADS = 100_000
_CLEAN_UP_SECONDS = 2


class _ThreadAttempt(WatchedAttempt):
    def __init__(self, job: Job, start: Start, programs: Programs) -> None:
        super().__init__(job, start, programs.recorder)
        self.programs = programs
        self.announced_pid: int | None = None
        """The process that the last heartbeat named."""

    def activity(self) -> object:
        # While a file is fetched or uploaded there is no program, and the storage client has time limits of its own.
        # The attempt's age then stands in for the program's id, so that it always counts as active.
        pid_or_age = self.programs.pid or self.recorder.seconds
        return pid_or_age, super().activity(), self.programs.bytes_written()

    def log_of_success(self) -> str:
        return ""


class ThreadServer:
    def __init__(self, client: "Connection[object, object]", job: Job) -> None:
        self._client = client
        self._job = job
        self._entry = importlib.import_module(job.entry)
        self._running: dict[int, _ThreadAttempt] = {}
        self._lock = threading.Lock()
        self._pool = ThreadPoolExecutor(job.workers or MAX_THREADS)
        self._waiting: deque[Start] = deque()
        self._slots = count()
        self._this_thread = threading.local()
        self._meter_without_steps = Meter(0)
        self._environment = dict(os.environ)
        os.set_inheritable(client.fileno(), False)
        # A scheduler signals every process of a job, and the server must live to report the rank's end.
        signal.signal(signal.SIGINT, lambda *_: None)  # if it were ignored, the programs would inherit that
        self._signals = SignalLog((signal.SIGTERM, *job.requeue_signals))

    def serve(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()
        with suppress(EOFError, ConnectionError):
            while True:
                self._handle(self._client.recv())
        self._stop_all()
        deadline = time.monotonic() + _CLEAN_UP_SECONDS
        while self._running and time.monotonic() < deadline:
            time.sleep(0.01)
        os._exit(0)  # a thread may be in the middle of an upload

    def _handle(self, request: object) -> None:
        if isinstance(request, Start):
            self._waiting.append(request)
            self._pool.submit(self._run_next)
        else:
            self._stop_all()

    def _stop_all(self) -> None:
        with self._lock, suppress(OSError):
            while self._waiting:
                start = self._waiting.popleft()
                self._client.send(Exit(rank=start.rank, attempt=start.attempt, state=State.WITHDRAWN))
        running = list(self._running.values())
        for attempt in running:
            attempt.programs.state = attempt.programs.state or State.STOPPED
        for attempt in running:
            attempt.programs.end(State.STOPPED)

    def _run_next(self) -> None:
        with self._lock:
            if not self._waiting:
                return
            if not hasattr(self._this_thread, "slot"):
                self._this_thread.slot = next(self._slots)
            start = replace(self._waiting.popleft(), slot=self._this_thread.slot)
            recorder = Recorder(0, self._meter_without_steps, echoes=self._job.echoes_log)
            programs = Programs(self._job.stage, start, recorder, self._environment, self._signals)
            attempt = _ThreadAttempt(self._job, start, programs)
            self._running[start.rank] = attempt
        code = self._run(attempt)
        recorder.echo(is_last=True)
        ended = attempt.exit(code, programs.state, tuple(programs.failed_calls))
        with self._lock, suppress(OSError):
            del self._running[start.rank]
            self._client.send(ended)

    def _run(self, attempt: _ThreadAttempt) -> int:
        """Run the attempt in this thread, and return its exit code."""
        try:
            kill_earlier_attempts(self._job, attempt.start)
            self._entry.run(self._job, attempt.start, attempt.programs)
            attempt.recorder.done = True
        except ProgramFailed as failure:
            return failure.exit_code
        except ToldToEnd as order:
            attempt.recorder.on_output(f"\n{order}\n".encode())
            return 128 + order.signal
        except BaseException:
            attempt.recorder.on_exception()
            return 1
        return 0

    def _watch(self) -> None:
        """Check each attempt at every interval. Between two checks, only a new program causes a heartbeat."""
        interval = check_interval(self._job)
        next_check = time.monotonic() + interval
        while True:
            time.sleep(min(FIRST_HEARTBEAT_SECONDS, interval))
            if time.monotonic() >= next_check:
                table = processes.ProcessTable()
                for attempt in list(self._running.values()):
                    self._check(attempt, table)
                    self._send_heartbeat(attempt)
                next_check = time.monotonic() + interval
            else:
                for attempt in list(self._running.values()):
                    if attempt.announced_pid != attempt.recorder.pid:
                        self._send_heartbeat(attempt)

    def _check(self, attempt: _ThreadAttempt, table: processes.ProcessTable) -> None:
        attempt.recorder.echo()
        usage = table.usage_of_tree(attempt.programs.pid or 0) or processes.Usage(cpu_seconds=0, memory=0)
        attempt.recorder.on_memory(usage.memory)
        if state := attempt.check_limits(usage):
            attempt.programs.end(state)

    def _send_heartbeat(self, attempt: _ThreadAttempt) -> None:
        recorder = attempt.recorder
        if not recorder.pid or recorder.seconds < FIRST_HEARTBEAT_SECONDS:
            return
        attempt.announced_pid = recorder.pid
        heartbeat = attempt.heartbeat()
        with self._lock, suppress(OSError):
            if self._running.get(attempt.start.rank) is attempt:
                self._client.send(heartbeat)
