"""Starts the programs of one attempt, without a copy of Python, and ends all that they leave running."""

import os
import select
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import BinaryIO, NoReturn

from rankmedic.model.messages import FailedCall, Start, State
from rankmedic.runner.shared import processes
from rankmedic.runner.shared.signals import SignalLog, ToldToEnd
from rankmedic.runner.watching.recorder import Recorder

LOOK_MILLISECONDS = 100
GRACE_SECONDS = 2
"""How long a program's children may go on after it has succeeded, unless they have its output open."""
_CANNOT_EXECUTE, _NOT_FOUND = 126, 127


class ProgramFailed(Exception):
    def __init__(self, exit_code: int) -> None:
        self.exit_code = exit_code


@dataclass(frozen=True, slots=True)
class Streams:
    stdin: BinaryIO | None = None
    stdout: BinaryIO | None = None
    """Without it, the standard output goes into the log."""
    copy: BinaryIO | None = None
    """A file that gets a copy of the log."""


class Programs:
    def __init__(
        self, stage: str, start: Start, recorder: Recorder, environment: Mapping[str, str], signals: SignalLog
    ) -> None:
        self.recorder = recorder
        self._signals = signals
        self._earlier_signals = len(signals.received())
        self.state: State | None = None
        """Why the attempt was ended, if that was not the program's own doing."""
        self.pid: int | None = None
        self.failed_calls: list[FailedCall] = []
        self.meanwhile: Callable[[], None] | None = None
        """It is called now and then while a program runs."""
        self._rank = stage, start.rank, start.attempt
        self._environment = {**environment, **processes.marking_variable(*self._rank)}
        self._folder: str | None = None

    def execute(
        self,
        words: Sequence[str],
        variables: Mapping[str, str],
        folder: str | None,
        streams: Streams,
        ok_exits: Set[int],
    ) -> int:
        """Run a program, which writes into `folder`. Return its exit status, or raise if that is not accepted."""
        copy = streams.copy
        self._folder = folder and os.path.realpath(folder)
        log, log_end = os.pipe()
        try:
            pid = self._spawn(words, variables, streams, log_end)
            if self.state:
                self.end(self.state)
            code = self._wait(pid, log, copy)
            if code in ok_exits and not self.state and _has_members(pid):
                self._wait_for_children(pid, log, copy)
            if code or self.state or _has_members(pid):
                self._kill_all(pid)
        finally:
            self.pid = None
            os.close(log)
        signals = self._signals.received()[self._earlier_signals :]
        if signals and not self.state:
            raise ToldToEnd(signals[0])
        if code not in ok_exits and code < 128 and not self.state:
            self.recorder.on_output(
                os.fsencode(f"\nrankmedic: {os.path.basename(words[0])} exited with status {code}\n")
            )
        if code not in ok_exits or self.state:
            raise ProgramFailed(code)
        return code

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Hold the program still, so that its files are as a crash at one moment would leave them."""
        pid = self.pid
        with suppress(OSError):
            if pid:
                os.killpg(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            with suppress(OSError):
                if pid:
                    os.killpg(pid, signal.SIGCONT)

    def take_state(self) -> State | None:
        """Forget why one call failed, so that the next may run. An order to end the attempt stays."""
        if self.state is not State.NO_OUTPUT:
            return None
        self.state = None
        return State.NO_OUTPUT

    def fail(self, state: State, text: str) -> NoReturn:
        self.state = state
        self.recorder.on_output(f"\n{text}\n".encode())
        raise ProgramFailed(0)

    def end(self, state: State) -> None:
        """End the attempt, from another thread."""
        self.state = self.state or state
        if pid := self.pid:
            self._kill_all(pid)

    def bytes_written(self) -> int:
        """Return the size of the program's folder. A quiet download shows that it is alive only by this."""
        folder = self._folder
        if not folder:
            return 0
        total = 0
        for top, _, names in os.walk(folder):
            with suppress(OSError):
                total += sum(os.path.getsize(os.path.join(top, name)) for name in names)
        return total

    def _spawn(self, words: Sequence[str], variables: Mapping[str, str], streams: Streams, log_end: int) -> int:
        try:
            # Unlike `os.posix_spawn`, this lets the other workers' threads run meanwhile.
            process = subprocess.Popen(
                words,
                env={**self._environment, **variables},
                stdin=streams.stdin,
                stdout=streams.stdout or log_end,
                stderr=log_end,
                close_fds=False,
                process_group=0,
            )
            process.returncode = 0  # `_wait` waits for it, to learn its peak memory
            self.pid = self.recorder.pid = process.pid
        except OSError as error:
            is_missing = isinstance(error, FileNotFoundError)
            self.recorder.on_output(
                os.fsencode(f"rankmedic: {words[0]}: {'command not found' if is_missing else error}\n")
            )
            raise ProgramFailed(_NOT_FOUND if is_missing else _CANNOT_EXECUTE) from None
        finally:
            os.close(log_end)
        return self.pid

    def _wait(self, pid: int, log: int, copy: BinaryIO | None) -> int:
        """Take the log until the program has ended. A child of it may hold the pipe open for longer."""
        ended, poll = 0, select.poll()
        poll.register(log, select.POLLIN)
        while not ended:
            is_open = not poll.poll(LOOK_MILLISECONDS) or self._take(log, copy)
            ended, status, usage = os.wait4(pid, os.WNOHANG if is_open else 0)
            if not ended and self.meanwhile:
                self.meanwhile()
        for _ in range(32):  # a pipe holds less than this, unless a child still writes
            if not (is_open and poll.poll(0) and self._take(log, copy)):
                break
        self.recorder.on_memory(processes.peak_memory(usage))
        return processes.shell_exit_code(status)

    def _take(self, log: int, copy: BinaryIO | None) -> bool:
        """Read from the log's pipe. Return False once it is closed."""
        data = os.read(log, 1 << 16)
        if data:
            self.recorder.on_output(data)
            if copy:
                copy.write(data)
        return bool(data)

    def _wait_for_children(self, pid: int, log: int, copy: BinaryIO | None) -> None:
        """A shell does not wait for `>(gzip > {output})`, and its output is whole only once that has ended."""
        deadline = time.monotonic() + GRACE_SECONDS
        while not self.state:
            left = list(self._marked(processes.ProcessTable()))
            if not left:
                return
            is_writing = self._folder and any(processes.has_open_under(each, self._folder) for each in left)
            if not is_writing and time.monotonic() > deadline:
                return
            if not (select.select([log], [], [], 0.02)[0] and self._take(log, copy)):
                time.sleep(0.02)

    def _marked(self, table: processes.ProcessTable) -> Iterator[int]:
        """Yield the processes of this attempt and of the rank's earlier ones."""
        stage, rank, attempt = self._rank
        return processes.of_earlier_attempts(table, stage, rank, attempt + 1)

    def _kill_all(self, pid: int) -> None:
        def roots(table: processes.ProcessTable) -> set[int]:
            found = set(self._marked(table))
            if _leads_a_group(pid):
                found.add(pid)
            return found

        processes.kill_trees(roots)
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def _has_members(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def _leads_a_group(pid: int) -> bool:
    """An id is not used again while its group has members, so this cannot be a stranger's process."""
    with suppress(OSError):
        return os.getpgid(pid) == pid
    return False
