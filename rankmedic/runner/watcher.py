"""Watches attempts from outside their processes, so that what is known of each outlives it. It has one thread.

It takes `Start`s from its connection, and None, which means "stop them all". It sends back `Heartbeat`s and `Exit`s.
When the connection closes, as when the supervisor is killed, it kills every attempt and exits.
"""

import os
import selectors
import signal
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Set
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection

from rankmedic.model.messages import HEARTBEAT_LOG_BYTES, HEARTBEAT_SECONDS, Exit, Heartbeat, Job, Start, State
from rankmedic.runner import processes
from rankmedic.runner.entry import DUMP_SIGNAL
from rankmedic.runner.machine import machine
from rankmedic.runner.meter import Meter
from rankmedic.runner.recorder import HELD_SECONDS, Recorder
from rankmedic.runner.stall import StallWatch
from rankmedic.text.secrets import remember_secrets

_GLANCE_SECONDS = 0.25
_GROWTH = 1.25
_DUMP_SECONDS = 0.2


@dataclass
class Watched:
    start: Start
    recorder: Recorder
    pipes: tuple[int, int]
    """For its output, and for what it notes."""
    stall: StallWatch | None
    state: State | None = None
    kill_at: float | None = None
    size: int = 256 << 20
    """Its memory when it was last told of for growing."""


class Watcher(ABC):
    def __init__(self, client: "Connection[object, object]", job: Job) -> None:
        self.client, self.job = client, job
        self.attempts: dict[int, Watched] = {}
        """By the id of the process that runs each."""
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
            signal.signal(number, lambda *_: None)

    @abstractmethod
    def begin(self, start: Start, meter: Meter, output: int, notes: int) -> int:
        """Have an attempt run with these ends of its pipes, and return the id of its process."""

    def reaped(self, pid: int, code: int) -> None:
        """A child process has ended, and any attempt in it has been reported."""
        self.spared.discard(pid)

    def kill(self, pid: int) -> None:
        """By its id as well as its group's, since a child forked a moment ago has no group yet."""
        for kill in (os.kill, os.killpg):
            with suppress(OSError):
                kill(pid, signal.SIGKILL)

    def handle(self, request: object) -> None:
        if not isinstance(request, Start):
            for pid, each in self.attempts.items():
                each.state = each.state or State.STOPPED
                self.kill(pid)
            return
        remember_secrets(self.job.secrets)
        if request.attempt > 1:
            rank = self.job.stage, request.rank, request.attempt
            processes.kill_trees(lambda table: set(processes.of_earlier_attempts(table, *rank)) - self.spared)
        meter, (output, output_end), (notes, notes_end) = Meter(self.job.steps), os.pipe(), os.pipe()
        recorder = Recorder(pid := self.begin(request, meter, output_end, notes_end), meter)
        for descriptor in (output_end, notes_end):
            os.close(descriptor)
        meter.close_descriptor()
        for pipe, sink in ((output, recorder.on_output), (notes, recorder.on_note)):
            os.set_blocking(pipe, False)
            self.selector.register(pipe, selectors.EVENT_READ, sink)
        stall = StallWatch(self.job.stall_timeout, self.job.start_delay) if self.job.stall_timeout else None
        self.attempts[pid] = Watched(request, recorder, (output, notes), stall)
        self.client.send(Heartbeat(request.rank, request.attempt, recorder.progress(), ""))

    def serve(self) -> None:
        looked = glanced = time.monotonic()
        try:
            while True:
                limits = [limit / 5 for limit in (self.job.stall_timeout, self.job.rank_timeout) if limit]
                next_look, next_glance = looked + min([HEARTBEAT_SECONDS, *limits]), glanced + _GLANCE_SECONDS
                deadlines = [each.kill_at or next_glance for each in self.attempts.values()]
                for key, _ in self.selector.select(max(0.0, min([next_look, *deadlines]) - time.monotonic())):
                    if key.data:
                        self.drain(key.fd, key.data)
                    else:
                        self.handle(self.client.recv())
                self.collect()
                if (now := time.monotonic()) >= next_glance:
                    glanced = now
                    self._glance()
                if now >= next_look:
                    looked = now
                    self._look()
                for pid, each in self.attempts.items():
                    if each.kill_at and now >= each.kill_at:
                        each.kill_at = None
                        self.kill(pid)
        except (EOFError, ConnectionError):
            pass
        finally:
            for pid in self.attempts:
                self.kill(pid)
            processes.kill_trees(lambda table: set(table.children[os.getpid()]) - self.spared)

    def drain(self, pipe: int, sink: Callable[[bytes], object]) -> bool:
        """Take what a pipe holds. True if there may be more."""
        try:
            data = os.read(pipe, 1 << 16)
        except BlockingIOError:
            return False
        if data:
            sink(data)
        else:
            self.selector.unregister(pipe)
        return bool(data)

    def collect(self) -> None:
        """Report the attempts whose process has ended."""
        with suppress(ChildProcessError):
            while (ended := os.wait4(-1, os.WNOHANG))[0]:
                pid, status, usage = ended
                code = os.waitstatus_to_exitcode(status)
                if each := self.attempts.get(pid):
                    peak = usage.ru_maxrss * (1024 if sys.platform == "linux" else 1)
                    each.recorder.peak_memory = max(each.recorder.peak_memory, peak)
                    self.kill(pid)
                    self.finish(pid, 128 - code if code < 0 else code)
                self.reaped(pid, 128 - code if code < 0 else code)

    def finish(self, pid: int, code: int) -> None:
        ended = self.attempts.pop(pid)
        recorder = ended.recorder
        for pipe in ended.pipes:
            for _ in range(32):  # a pipe holds less than this, unless a process that escaped still writes
                if not ((key := self.selector.get_map().get(pipe)) and self.drain(pipe, key.data)):
                    break
            self.release(pipe)
        self.deal_with_orphans(recorder)
        if not (recorder.done or recorder.state) and ended.state is not State.STOPPED:
            recorder.on_failure()
        state = ended.state or recorder.state or (State.EXITED_EARLY if code == 0 else None)
        obstacle = None if recorder.done or recorder.spare is None else recorder.spare.obstacle
        self.client.send(
            Exit(
                rank=ended.start.rank,
                attempt=ended.start.attempt,
                succeeded=recorder.done,
                exit_code=code,
                state=None if recorder.done else state,
                progress=recorder.progress(),
                log=recorder.printed() if recorder.done else recorder.log(),
                machine=machine(),
                halts=obstacle and f"the script's state before this rank could not be kept, as it has {obstacle}",
            )
        )

    def release(self, pipe: int) -> None:
        with suppress(KeyError):
            self.selector.unregister(pipe)
        os.close(pipe)

    def deal_with_orphans(self, of: Recorder) -> None:
        """A living rank adopts its own orphans, so any other child of the watcher comes from a rank that has ended."""

        def orphans(table: processes.ProcessTable) -> Set[int]:
            return set(table.children[os.getpid()]) - self.attempts.keys() - self.spared

        if not of.done:
            processes.kill_trees(orphans)
        elif set(processes.children_of(os.getpid())) - self.attempts.keys() - self.spared:
            table = processes.ProcessTable()
            # A rank that has died and is not yet reaped may have failed, and the orphans may be its own.
            if self.attempts.keys() <= table.usage.keys():
                self.spared |= orphans(table)

    def _glance(self) -> None:
        """A scheduler may kill the watcher too, so tell at once of a rank that grows while it holds a document."""
        for pid, each in self.attempts.items():
            if each.recorder.held() >= HELD_SECONDS and (size := processes.memory_of(pid)) > each.size * _GROWTH:
                each.size = size
                self._send_heartbeat(each)

    def _send_heartbeat(self, of: Watched) -> None:
        start, recorder = of.start, of.recorder
        self.client.send(Heartbeat(start.rank, start.attempt, recorder.progress(), recorder.log(HEARTBEAT_LOG_BYTES)))

    def _look(self) -> None:
        table = processes.ProcessTable() if self.attempts else None
        for pid, each in self.attempts.items() if table else ():
            recorder = each.recorder
            usage = table.usage_of_tree(pid, without=recorder.spare.pid if recorder.spare else None) if table else None
            limit = min(filter(None, (self.job.rank_timeout, each.start.timeout)), default=None)
            recorder.peak_memory = max(recorder.peak_memory, usage.memory if usage else 0)
            self._send_heartbeat(each)
            if each.state:
                continue
            if limit and recorder.seconds >= limit:
                each.state = State.TIMEOUT
            elif each.stall and (
                recorder.held() >= each.stall.timeout
                or (usage and each.stall.stalled(recorder.seconds, recorder.activity(), usage.cpu_seconds))
            ):
                each.state = State.STALLED
                recorder.on_stall()
            else:
                continue
            os.kill(pid, DUMP_SIGNAL)
            each.kill_at = time.monotonic() + _DUMP_SECONDS
