"""Watches attempts from outside their processes, so that what is known of each outlives it. It has one thread.

It takes `Start`s from its connection, and None, which means "stop them all". It sends back `Heartbeat`s and `Exit`s.
When the connection closes, as when the supervisor is killed, it kills every attempt and exits.
"""

import fcntl
import os
import selectors
import signal
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Set
from contextlib import suppress
from multiprocessing.connection import Connection

from rankmedic.model.messages import Heartbeat, Job, Start, State
from rankmedic.runner.inside.entry import DUMP_SIGNAL
from rankmedic.runner.shared import processes
from rankmedic.runner.shared.meter import Meter
from rankmedic.runner.shared.output import PIPE_BYTES
from rankmedic.runner.shared.signals import STORE_SIGNAL
from rankmedic.runner.watching.attempt import WatchedAttempt, check_interval, kill_earlier_attempts
from rankmedic.runner.watching.recorder import HELD_SECONDS, Recorder
from rankmedic.text.secrets import remember_secrets

_MEMORY_CHECK_SECONDS = 0.25
_GROWTH = 1.25
"""An attempt whose memory has grown by this factor gets a heartbeat at once."""
_DUMP_SECONDS = 0.2
"""How long an attempt gets to print its stack."""
_STORE_SECONDS = 8
"""How long an attempt gets to store its checkpoint. A client waits longer than this for attempts to stop."""


class _ProcessAttempt(WatchedAttempt):
    def __init__(self, job: Job, start: Start, recorder: Recorder, pipes: tuple[int, int]) -> None:
        super().__init__(job, start, recorder)
        self.pipes = pipes
        """The reading ends of the pipes for its output and for its notes."""
        self.state: State | None = None
        """Why the watcher is ending it, or None while it may run."""
        self.kill_at: float | None = None
        self.is_storing = False
        self.reported_memory = 256 << 20
        """Its memory at the last heartbeat that its growth caused. The first value keeps small ranks quiet."""


class Watcher(ABC):
    def __init__(self, client: "Connection[object, object]", job: Job) -> None:
        self.client = client
        self.job = job
        self.attempts: dict[int, _ProcessAttempt] = {}
        """The running attempts, by the ids of their processes."""
        self.spared: set[int] = set()
        """Processes that no failed attempt started, such as a server that later ranks share."""
        processes.adopt_orphans()
        self.selector = selectors.DefaultSelector()
        self.selector.register(client, selectors.EVENT_READ)
        woken, self.wake = os.pipe()
        os.set_blocking(self.wake, False)
        self.selector.register(woken, selectors.EVENT_READ, lambda _: None)
        signal.set_wakeup_fd(self.wake, warn_on_full_buffer=False)
        # A scheduler signals every process of a job, and the watcher must live to report the rank's end.
        self.caught = (signal.SIGCHLD, signal.SIGTERM, *job.requeue_signals)
        for number in self.caught:
            signal.signal(number, self._on_signal)

    def _on_signal(self, number: int, _frame: object) -> None:
        if number != signal.SIGCHLD:
            for each in self.attempts.values():
                each.recorder.on_signal(number)

    @abstractmethod
    def begin(self, start: Start, meter: Meter, output: int, notes: int) -> int:
        """Have an attempt run with these ends of its pipes, and return the id of its process."""

    def reaped(self, pid: int, code: int) -> None:
        """A child process has ended, and any attempt in it has been reported."""
        self.spared.discard(pid)

    def returned(self, pid: int, *, is_being_killed: bool) -> None:  # noqa: B027 - not every watcher needs to know
        """An attempt has ended, and its process lives on."""

    def kill(self, pid: int) -> None:
        """Kill the process as well as its group, since a child forked a moment ago has no group yet."""
        for kill in (os.kill, os.killpg):
            with suppress(OSError):
                kill(pid, signal.SIGKILL)

    def _end(self, pid: int, attempt: _ProcessAttempt) -> None:
        """Kill an attempt, after it has had a moment to store its checkpoint."""
        if not self.job.logged_steps:
            self.kill(pid)
        elif not attempt.is_storing:
            attempt.is_storing = True
            attempt.kill_at = time.monotonic() + _STORE_SECONDS
            with suppress(OSError):
                os.kill(pid, STORE_SIGNAL)

    def handle(self, request: object) -> None:
        if isinstance(request, Start):
            self._start(request)
            return
        for pid, attempt in self.attempts.items():
            attempt.state = attempt.state or State.STOPPED
            self._end(pid, attempt)

    def _start(self, start: Start) -> None:
        remember_secrets(self.job.secrets)
        kill_earlier_attempts(self.job, start, self.spared)
        meter = Meter(self.job.steps)
        output, output_end = os.pipe()
        notes, notes_end = os.pipe()
        with suppress(OSError):  # a rank that prints much then wakes this process less often
            fcntl.fcntl(output, fcntl.F_SETPIPE_SZ, PIPE_BYTES // 4)
        pid = self.begin(start, meter, output_end, notes_end)
        recorder = Recorder(pid, meter, echoes=self.job.echoes_log)
        os.close(output_end)
        os.close(notes_end)
        meter.close_descriptor()
        for pipe, sink in ((output, recorder.on_output), (notes, recorder.on_note)):
            os.set_blocking(pipe, False)
            self.selector.register(pipe, selectors.EVENT_READ, sink)
        self.attempts[pid] = _ProcessAttempt(self.job, start, recorder, (output, notes))
        self.client.send(Heartbeat(start.rank, start.attempt, recorder.progress(), ""))

    def serve(self) -> None:
        checked_at = memory_checked_at = time.monotonic()
        try:
            while True:
                next_check = checked_at + check_interval(self.job)
                next_memory_check = memory_checked_at + _MEMORY_CHECK_SECONDS
                deadlines = [attempt.kill_at or next_memory_check for attempt in self.attempts.values()]
                self._take_input(until=min([next_check, *deadlines]))
                self.collect()
                now = time.monotonic()
                if now >= next_memory_check:
                    memory_checked_at = now
                    self._report_growth()
                if now >= next_check:
                    checked_at = now
                    self._check_attempts()
                self._end_those_due(now)
        except (EOFError, ConnectionError):
            pass
        finally:
            for pid in self.attempts:
                self.kill(pid)
            processes.kill_trees(lambda table: set(table.children[os.getpid()]) - self.spared)

    def _take_input(self, until: float) -> None:
        """Wait for a request, a signal or an attempt's output, and take what has come."""
        for key, _ in self.selector.select(max(0.0, until - time.monotonic())):
            if key.data:
                self.drain(key.fd, key.data)
            else:
                self.handle(self.client.recv())

    def _end_those_due(self, now: float) -> None:
        for pid, attempt in self.attempts.items():
            if attempt.kill_at and now >= attempt.kill_at:
                attempt.kill_at = None
                if attempt.is_storing:
                    self.kill(pid)
                else:
                    self._end(pid, attempt)

    def drain(self, pipe: int, sink: Callable[[bytes], object]) -> bool:
        """Take what a pipe holds. True if there may be more."""
        try:
            data = os.read(pipe, PIPE_BYTES // 4)
        except BlockingIOError:
            return False
        if data:
            sink(data)
        else:
            self.selector.unregister(pipe)
        return bool(data)

    def collect(self) -> None:
        """Report the attempts that have ended."""
        for pid, attempt in list(self.attempts.items()):
            if attempt.recorder.returned is not None:
                self.returned(pid, is_being_killed=attempt.state is not None)
                self.finish(pid, attempt.recorder.returned)
        with suppress(ChildProcessError):
            self._reap_children()

    def _reap_children(self) -> None:
        while True:
            pid, status, usage = os.wait4(-1, os.WNOHANG)
            if not pid:
                return
            code = processes.shell_exit_code(status)
            if attempt := self.attempts.get(pid):
                attempt.recorder.on_memory(processes.peak_memory(usage))
                self.kill(pid)
                self.finish(pid, code)
            self.reaped(pid, code)

    def finish(self, pid: int, code: int) -> None:
        attempt = self.attempts.pop(pid)
        recorder = attempt.recorder
        for pipe in attempt.pipes:
            self._drain_rest(pipe)
            self.release(pipe)
        self.deal_with_orphans(recorder)
        recorder.echo(is_last=True)
        if not (recorder.done or recorder.state) and attempt.state is not State.STOPPED:
            recorder.on_failure()
        state = attempt.state or recorder.state
        if state is None and code == 0:
            state = State.EXITED_EARLY
        self.client.send(attempt.exit(code, state))

    def _drain_rest(self, pipe: int) -> None:
        for _ in range(32):  # a pipe holds less than this, unless a process that escaped still writes
            key = self.selector.get_map().get(pipe)
            if key is None or not self.drain(pipe, key.data):
                return

    def release(self, pipe: int) -> None:
        with suppress(KeyError):
            self.selector.unregister(pipe)
        os.close(pipe)

    def deal_with_orphans(self, ended: Recorder) -> None:
        """A living rank adopts its own orphans, so any other child of the watcher comes from a rank that has ended."""

        def orphans(table: processes.ProcessTable) -> Set[int]:
            return set(table.children[os.getpid()]) - self.attempts.keys() - self.spared

        if not ended.done:
            processes.kill_trees(orphans)
        elif set(processes.children_of(os.getpid())) - self.attempts.keys() - self.spared:
            table = processes.ProcessTable()
            # A rank that has died and is not yet reaped may have failed, and the orphans may be its own.
            if self.attempts.keys() <= table.usage.keys():
                self.spared |= orphans(table)

    def _report_growth(self) -> None:
        """A scheduler may kill the watcher too, so tell at once of a rank that grows while it holds a document."""
        for pid, attempt in self.attempts.items():
            if attempt.recorder.held() < HELD_SECONDS:
                continue
            memory = processes.memory_of(pid)
            if memory > attempt.reported_memory * _GROWTH:
                attempt.reported_memory = memory
                self.client.send(attempt.heartbeat())

    def _check_attempts(self) -> None:
        """Send each attempt's heartbeat, and begin to end those that have run out of time or stalled."""
        if not self.attempts:
            return
        table = processes.ProcessTable()
        for pid, attempt in self.attempts.items():
            recorder = attempt.recorder
            usage = table.usage_of_tree(pid, without=recorder.spare.pid if recorder.spare else None)
            if usage:
                recorder.on_memory(usage.memory)
            self.client.send(attempt.heartbeat())
            recorder.echo()
            if attempt.state:
                continue
            attempt.state = attempt.check_limits(usage)
            if attempt.state:
                os.kill(pid, DUMP_SIGNAL)
                attempt.kill_at = time.monotonic() + _DUMP_SECONDS
