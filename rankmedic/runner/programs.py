"""Starts the programs of one attempt, without a fork of Python, and ends all that they leave running."""

import os
import select
import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import dataclass
from typing import BinaryIO, NoReturn

from rankmedic.model.messages import FailedCall, Start, State
from rankmedic.runner import processes
from rankmedic.runner.recorder import Recorder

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
    """Also gets the log."""


class Programs:
    def __init__(self, stage: str, start: Start, recorder: Recorder, environment: Mapping[str, str]) -> None:
        self.recorder = recorder
        self.state: State | None = None
        """Why the attempt was ended, if that was not the program's own doing."""
        self.pid: int | None = None
        self.failed_calls: list[FailedCall] = []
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
        if code not in ok_exits and code < 128 and not self.state:
            self.recorder.on_output(
                os.fsencode(f"\nrankmedic: {os.path.basename(words[0])} exited with status {code}\n")
            )
        if code not in ok_exits or self.state:
            raise ProgramFailed(code)
        return code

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
        """A quiet download uses next to no processor, and shows that it is alive only by this."""
        total = 0
        for top, _, names in os.walk(self._folder) if self._folder else ():
            with suppress(OSError):
                total += sum(os.path.getsize(os.path.join(top, name)) for name in names)
        return total

    def _spawn(self, words: Sequence[str], variables: Mapping[str, str], streams: Streams, log_end: int) -> int:
        given = {
            0: streams.stdin and streams.stdin.fileno(),
            1: (streams.stdout and streams.stdout.fileno()) or log_end,
        }
        actions = [(os.POSIX_SPAWN_DUP2, own, number) for number, own in (*given.items(), (2, log_end)) if own]
        try:
            self.pid = self.recorder.pid = os.posix_spawnp(
                words[0],
                list(words),
                {**self._environment, **variables},
                file_actions=actions,
                setpgroup=0,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ, signal.SIGINT),  # Python or its caller may ignore these
            )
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
        for _ in range(32):  # a pipe holds less than this, unless a child still writes
            if not (is_open and poll.poll(0) and self._take(log, copy)):
                break
        peak = usage.ru_maxrss * (1024 if sys.platform == "linux" else 1)
        self.recorder.peak_memory = max(self.recorder.peak_memory, peak)
        code = os.waitstatus_to_exitcode(status)
        return 128 - code if code < 0 else code

    def _take(self, log: int, copy: BinaryIO | None) -> bool:
        data = os.read(log, 1 << 16)
        if data:
            self.recorder.on_output(data)
            if copy:
                copy.write(data)
        return bool(data)

    def _wait_for_children(self, pid: int, log: int, copy: BinaryIO | None) -> None:
        """A shell does not wait for `>(gzip > {output})`, and its output is whole only once that has ended."""
        deadline = time.monotonic() + GRACE_SECONDS
        while not self.state and (left := list(self._marked(processes.ProcessTable()))):
            is_writing = self._folder and any(processes.has_open_under(each, self._folder) for each in left)
            if not is_writing and time.monotonic() > deadline:
                return
            if not (select.select([log], [], [], 0.02)[0] and self._take(log, copy)):
                time.sleep(0.02)

    def _marked(self, table: processes.ProcessTable) -> Iterator[int]:
        stage, rank, attempt = self._rank
        return processes.of_earlier_attempts(table, stage, rank, attempt + 1)

    def _kill_all(self, pid: int) -> None:
        processes.kill_trees(lambda table: {*self._marked(table), *([pid] if _leads_a_group(pid) else [])})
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
