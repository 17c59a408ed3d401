"""The fork server, which starts, watches and reaps attempts. It has one thread and no storage client, so it can fork.

It takes a `Job`, then `Start`s, from the connection named in its arguments; None means "stop them all". It sends back
`Heartbeat`s and `Exit`s. When the connection closes, as when its client is killed, it kills every rank and exits.
"""

import faulthandler
import gc
import os
import pickle
import selectors
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import NoReturn

from rankmedic.model.messages import HEARTBEAT_LOG_BYTES, HEARTBEAT_SECONDS, Exit, Heartbeat, Job, Start, State
from rankmedic.runner import processes
from rankmedic.runner.entry import entry_of
from rankmedic.runner.exceptions import facts_of_chain
from rankmedic.runner.machine import machine
from rankmedic.runner.meter import Meter
from rankmedic.runner.output import buffer_heavy_printing
from rankmedic.runner.recorder import HELD_SECONDS, Recorder
from rankmedic.runner.stall import StallWatch
from rankmedic.runner.threads import ThreadServer
from rankmedic.text.secrets import remember_secrets

_GLANCE_SECONDS = 0.25
_GROWTH = 1.25
_DUMP_SECONDS = 0.2
_DUMP_SIGNAL = signal.SIGUSR2
"""Makes a rank print its stack."""


@dataclass
class _Child:
    start: Start
    recorder: Recorder
    pipes: tuple[int, int]
    stall: StallWatch | None
    state: State | None = None
    kill_at: float | None = None
    size: int = 256 << 20
    """Its memory when it was last told of for growing."""


class _Server:
    def __init__(self, client: "Connection[object, object]", job: Job) -> None:
        self._client, self._job = client, job
        self._children: dict[int, _Child] = {}
        self._spared: set[int] = set()
        """Processes that successful attempts left running, such as a server that later ranks share."""
        processes.adopt_orphans()
        self._selector = selectors.DefaultSelector()
        self._selector.register(client, selectors.EVENT_READ)
        woken, self._wake = os.pipe()
        os.set_blocking(self._wake, False)
        self._selector.register(woken, selectors.EVENT_READ, lambda _: None)
        signal.set_wakeup_fd(self._wake, warn_on_full_buffer=False)
        # A scheduler signals every process of a job, and the server must live to report the rank's end.
        self._caught = (signal.SIGCHLD, signal.SIGTERM, *job.requeue_signals)
        for number in self._caught:
            signal.signal(number, lambda *_: None)
        limits = [limit / 5 for limit in (job.stall_timeout, job.rank_timeout) if limit]
        self._interval = min([HEARTBEAT_SECONDS, *limits])

    def serve(self) -> None:
        next_look, next_glance = time.monotonic() + self._interval, 0.0
        try:
            while True:
                deadlines = [child.kill_at or next_glance for child in self._children.values()]
                for key, _ in self._selector.select(max(0.0, min([next_look, *deadlines]) - time.monotonic())):
                    if key.data:
                        self._drain(key.fd, key.data)
                    else:
                        self._handle(self._client.recv())
                self._reap()
                if time.monotonic() >= next_glance:
                    self._glance()
                    next_glance = time.monotonic() + _GLANCE_SECONDS
                if time.monotonic() >= next_look:
                    self._look()
                    next_look = time.monotonic() + self._interval
                for pid, child in self._children.items():
                    if child.kill_at and time.monotonic() >= child.kill_at:
                        child.kill_at = None
                        _kill(pid)
        except (EOFError, ConnectionError):
            pass
        finally:
            for pid in self._children:
                _kill(pid)
            processes.kill_trees(lambda table: set(table.children[os.getpid()]) - self._spared)

    def _handle(self, request: object) -> None:
        if not isinstance(request, Start):
            for pid, child in self._children.items():
                child.state = child.state or State.STOPPED
                _kill(pid)
            return
        if request.attempt > 1:
            rank = self._job.stage, request.rank, request.attempt
            processes.kill_trees(lambda table: processes.of_earlier_attempts(table, *rank))
        meter, server = Meter(self._job.steps), os.getpid()
        (output, output_end), (notes, notes_end) = os.pipe(), os.pipe()
        if (pid := os.fork()) == 0:
            self._become_rank(request, meter, server, output_end, notes_end)
        os.close(output_end)
        os.close(notes_end)
        recorder = Recorder(pid, meter)
        for pipe, sink in ((output, recorder.on_output), (notes, recorder.on_note)):
            os.set_blocking(pipe, False)
            self._selector.register(pipe, selectors.EVENT_READ, sink)
        stall = StallWatch(self._job.stall_timeout, self._job.start_delay) if self._job.stall_timeout else None
        self._children[pid] = _Child(request, recorder, (output, notes), stall)
        self._client.send(Heartbeat(request.rank, request.attempt, recorder.progress(), ""))

    def _become_rank(self, start: Start, meter: Meter, server: int, output: int, notes: int) -> NoReturn:
        code = 1
        try:
            os.setpgid(0, 0)
            processes.die_with_parent()
            processes.adopt_orphans()
            processes.mark_attempt(self._job.stage, start.rank, start.attempt)
            signal.set_wakeup_fd(-1)
            for number in self._caught:
                signal.signal(number, signal.SIG_DFL)
            signal.signal(signal.SIGINT, signal.default_int_handler)
            for descriptor in (self._wake, *self._selector.get_map()):
                os.close(descriptor)  # type: ignore[arg-type]
            os.dup2(output, 1)
            os.dup2(output, 2)
            if os.getppid() == server:
                code = _attempt(self._job, start, meter, notes)
            sys.stdout.flush()
            sys.stderr.flush()
        finally:
            os._exit(code & 0xFF)

    def _drain(self, pipe: int, sink: Callable[[bytes], None]) -> bool:
        """Take what a pipe holds. True if there may be more."""
        try:
            data = os.read(pipe, 1 << 16)
        except BlockingIOError:
            return False
        if data:
            sink(data)
        else:
            self._selector.unregister(pipe)
        return bool(data)

    def _reap(self) -> None:
        while self._children:
            pid, status, usage = os.wait4(-1, os.WNOHANG)
            if pid == 0:
                return
            if (child := self._children.pop(pid, None)) is None:
                self._spared.discard(pid)
                continue
            with suppress(OSError):
                os.killpg(pid, signal.SIGKILL)
            for pipe in child.pipes:
                for _ in range(32):  # a pipe holds less than this, unless a process that escaped still writes
                    if not ((key := self._selector.get_map().get(pipe)) and self._drain(pipe, key.data)):
                        break
                with suppress(KeyError):
                    self._selector.unregister(pipe)
                os.close(pipe)
            recorder, code = child.recorder, os.waitstatus_to_exitcode(status)
            recorder.peak_memory = max(recorder.peak_memory, usage.ru_maxrss * (1024 if sys.platform == "linux" else 1))
            self._deal_with_orphans(spare=recorder.done)
            if not (recorder.done or recorder.state) and child.state is not State.STOPPED:
                recorder.on_failure()
            state = child.state or recorder.state or (State.EXITED_EARLY if code == 0 else None)
            self._client.send(
                Exit(
                    rank=child.start.rank,
                    attempt=child.start.attempt,
                    succeeded=recorder.done,
                    exit_code=128 - code if code < 0 else code,
                    state=None if recorder.done else state,
                    progress=recorder.progress(),
                    log=recorder.printed() if recorder.done else recorder.log(),
                    machine=machine(),
                )
            )

    def _deal_with_orphans(self, *, spare: bool) -> None:
        """A living rank adopts its own orphans, so any other child of the server comes from a rank that has ended."""

        def orphans(table: processes.ProcessTable) -> set[int]:
            return set(table.children[os.getpid()]) - self._children.keys() - self._spared

        if not spare:
            processes.kill_trees(orphans)
        elif not processes.has_only(self._children.keys() | self._spared):
            table = processes.ProcessTable()
            # A rank that has died and is not yet reaped may have failed, and the orphans may be its own.
            if self._children.keys() <= table.usage.keys():
                self._spared |= orphans(table)

    def _glance(self) -> None:
        """A scheduler may kill the server too, so tell at once of a rank that grows while it holds a document."""
        for pid, child in self._children.items():
            if child.recorder.held() >= HELD_SECONDS and (size := processes.memory_of(pid)) > child.size * _GROWTH:
                child.size = size
                self._send_heartbeat(child)

    def _send_heartbeat(self, child: _Child) -> None:
        start, recorder = child.start, child.recorder
        self._client.send(Heartbeat(start.rank, start.attempt, recorder.progress(), recorder.log(HEARTBEAT_LOG_BYTES)))

    def _look(self) -> None:
        table = processes.ProcessTable()
        for pid, child in self._children.items():
            recorder, usage = child.recorder, table.usage_of_tree(pid)
            limit = min(filter(None, (self._job.rank_timeout, child.start.timeout)), default=None)
            recorder.peak_memory = max(recorder.peak_memory, usage.memory if usage else 0)
            self._send_heartbeat(child)
            if child.state:
                continue
            if limit and recorder.seconds >= limit:
                child.state = State.TIMEOUT
            elif child.stall and (
                recorder.held() >= child.stall.timeout
                or (usage and child.stall.stalled(recorder.seconds, recorder.activity, usage.cpu_seconds))
            ):
                child.state = State.STALLED
            else:
                continue
            os.kill(pid, _DUMP_SIGNAL)
            child.kill_at = time.monotonic() + _DUMP_SECONDS


def _attempt(job: Job, start: Start, meter: Meter, notes: int) -> int:
    """Run the attempt and return its exit code. On the pipe `notes`, None tells the server that it succeeded."""

    def note(fact: object = None) -> None:
        with suppress(OSError), open(notes, "wb", closefd=False) as pipe:
            pipe.write(f"{pickle.dumps(fact).hex()}\n".encode())

    meter.note = note
    buffer_heavy_printing()
    faulthandler.enable(all_threads=False)
    faulthandler.register(_DUMP_SIGNAL, all_threads=False)
    try:
        entry_of(job).run(job, start, meter, note)
    except BaseException as error:
        for fact in facts_of_chain(error):
            note(fact)
        with suppress(Exception):
            sys.stdout.flush()
        with open(2, "w", errors="replace", closefd=False) as stderr:
            stderr.write("\n" + traceback.format_exc())
        if isinstance(error, SystemExit):
            return error.code if isinstance(error.code, int) else int(error.code is not None)
        return 128 + signal.SIGINT if isinstance(error, KeyboardInterrupt) else 1
    return 0


def _kill(pid: int) -> None:
    """By its id as well as its group's, since a child forked a moment ago has no group yet."""
    for kill in (os.kill, os.killpg):
        with suppress(OSError):
            kill(pid, signal.SIGKILL)


def main() -> None:
    client: Connection[object, object] = Connection(int(sys.argv[1]))
    job = client.recv()
    assert isinstance(job, Job)
    remember_secrets(job.secrets)
    gc.disable()
    with suppress(Exception):  # each rank will meet the same error, and report it
        entry_of(job).preload(job)
    # Ranks then neither scan these objects when they collect garbage, nor copy the pages that hold them.
    gc.freeze()
    gc.enable()
    (_Server if job.forks else ThreadServer)(client, job).serve()
