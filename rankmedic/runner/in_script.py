"""Runs an attempt in the script's own process, as datatrove does with `workers=1`. `runner.keeper` watches it."""

import gc
import logging
import os
import random
import signal
import socket
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fcntl import F_GETFL, fcntl
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

from rankmedic.model.messages import Job, Returned, Spare, Start
from rankmedic.runner import forking, processes
from rankmedic.runner.entry import note, run_attempt
from rankmedic.runner.meter import Meter


@dataclass(frozen=True, slots=True)
class _OpenFile:
    descriptor: int
    offset: int
    size: int


def serve_attempt(keeper: "Connection[Any, Any]", run: Callable[[Job, Start, Meter], None]) -> None:
    """Take the keeper's next order. After a failure it is the spare that returns, as the script was before the rank."""
    job, start = keeper.recv()
    with socket.socket(fileno=os.dup(keeper.fileno())) as channel:
        memory, output, notes, asleep = descriptors = socket.recv_fds(channel, 1, 4, socket.MSG_CMSG_CLOEXEC)[1]
    _flush_standard_streams()
    obstacle = forking.obstacle()
    spare = None if obstacle else _fork_spare(asleep, (memory, output, notes))
    if spare == 0:
        return
    note(notes, Spare(spare, obstacle))
    meter = Meter(job.steps, memory)
    with _as_rank(job, start, output):
        code = run_attempt(partial(run, job, start, meter), meter, notes)
    if spare and not meter.succeeded:
        os._exit(code & 0xFF)
    if spare:
        with suppress(OSError):  # a step may have ended or reaped all children
            os.kill(spare, signal.SIGKILL)
            os.waitpid(spare, 0)
    note(notes, Returned(code))
    for descriptor in descriptors:
        os.close(descriptor)


@contextmanager
def _as_rank(job: Job, start: Start, output: int) -> Iterator[None]:
    kept = [os.dup(1), os.dup(2)]
    marks = processes.marking_variable(job.stage, start.rank, start.attempt)
    os.environ.update(marks)
    os.dup2(output, 1)
    os.dup2(output, 2)
    gc.freeze()  # so that the collections at the rank's end do not walk all that the script has made
    try:
        with _line_by_line():
            yield
    finally:
        gc.unfreeze()
        _flush_standard_streams()
        for descriptor, own in enumerate(kept, 1):
            os.dup2(own, descriptor)
            os.close(own)
        for name in marks:
            os.environ.pop(name, None)


@contextmanager
def _line_by_line() -> Iterator[None]:
    """A kill must not lose what the rank printed."""
    stream = sys.stdout
    was = getattr(stream, "line_buffering", True)
    reconfigure = getattr(stream, "reconfigure", lambda **_: None)
    reconfigure(line_buffering=True)
    try:
        yield
    finally:
        with suppress(ValueError):  # a step has closed it
            reconfigure(line_buffering=was)


def _flush_standard_streams() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


def _fork_spare(asleep: int, of_attempt: tuple[int, ...]) -> int:
    """Return the spare's id or, in a spare that was woken, 0."""
    files, luck, collects = list(_open_files()), random.getstate(), gc.isenabled()
    if pid := forking.fork():
        return pid
    gc.disable()  # a destructor could flush or remove what the attempt is still using
    for descriptor in of_attempt:
        os.close(descriptor)
    try:
        is_woken = os.read(asleep, 1)
    except BaseException:  # one of the script's signal handlers has raised
        is_woken = b""
    if not is_woken:
        os._exit(0)
    os.close(asleep)
    processes.die_with_parent()
    forking.take_over()
    for file in files:
        with suppress(OSError):
            _rewind(file)
    random.setstate(luck)  # Python seeds it anew in a child
    if collects:
        gc.enable()
    return 0


def _open_files() -> Iterator[_OpenFile]:
    """Yield the files that the script holds open, but for its standard streams and its logs."""
    handlers = (each() for each in vars(logging)["_handlerList"])
    logs = {each.stream.fileno() for each in handlers if isinstance(each, logging.FileHandler) and each.stream}
    for descriptor in {*map(int, os.listdir("/proc/self/fd"))} - {1, 2, *logs}:
        with suppress(OSError):
            if stat.S_ISREG((status := os.fstat(descriptor)).st_mode):
                yield _OpenFile(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR), status.st_size)


def _rewind(file: _OpenFile) -> None:
    """The spare shares each open file's position with the failed attempt, whose writes it takes back."""
    offset, size = os.lseek(file.descriptor, 0, os.SEEK_CUR), os.fstat(file.descriptor).st_size
    if offset == file.offset:
        return
    is_appended = fcntl(file.descriptor, F_GETFL) & os.O_APPEND
    # If the file goes on after our last write, or another process holds it, some of the new bytes are not ours.
    if file.size < size == offset and not (is_appended and processes.others_hold(file.descriptor)):
        os.ftruncate(file.descriptor, file.size)
    os.lseek(file.descriptor, file.offset, os.SEEK_SET)
