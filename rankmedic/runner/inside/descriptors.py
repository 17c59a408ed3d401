"""What a spare does about the files, sockets and pipes that it shares with the attempt that failed."""

import logging
import os
import socket
import stat
import struct
import sys
from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from fcntl import F_GETFL, fcntl, ioctl
from termios import FIONREAD

from rankmedic.runner.shared import processes

_TCP_INFO_BYTES = slice(120, 136)
"""`tcpi_bytes_acked` and `tcpi_bytes_received` in Linux's `struct tcp_info`."""


@dataclass(frozen=True, slots=True)
class _OpenFile:
    descriptor: int
    offset: int
    size: int
    modified: int


@dataclass(frozen=True, slots=True)
class _Channel:
    descriptor: int
    usage: object
    """Changes when the socket or the pipe is used. None if nothing shows that."""


class Descriptors:
    """The script's descriptors as they are before an attempt, apart from its standard output and its logs."""

    def __init__(self, ours: Collection[int], own_pids: Collection[int]) -> None:
        """`own_pids` are the ids that the script has had, by which a pair of its own sockets is known."""
        self._own_pids = own_pids
        self._files: list[_OpenFile] = []
        self._channels: list[_Channel] = []
        statuses = {}
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with suppress(OSError):  # the listing's own is closed again
                statuses[descriptor] = os.fstat(descriptor)
        streams = {statuses[each].st_ino for each in (1, 2) if each in statuses}
        ends = Counter(status.st_ino for status in statuses.values() if stat.S_ISFIFO(status.st_mode))
        self._own_pipes = {inode for inode, number in ends.items() if number > 1}
        for descriptor in statuses.keys() - {*ours, *_log_descriptors(), _resource_tracker()}:
            status = statuses[descriptor]
            if status.st_ino in streams:
                continue
            if stat.S_ISREG(status.st_mode):
                with suppress(OSError):  # it was opened only to name the file
                    offset = os.lseek(descriptor, 0, os.SEEK_CUR)
                    self._files.append(_OpenFile(descriptor, offset, status.st_size, status.st_mtime_ns))
            elif stat.S_ISSOCK(status.st_mode) or stat.S_ISFIFO(status.st_mode):
                self._channels.append(_Channel(descriptor, self._usage(descriptor)))

    def rewind_files(self) -> list[str]:
        """Take back what the attempt read and wrote. Return the paths of the files in which its writes must stay."""
        staying = []
        for file in self._files:
            with suppress(OSError):
                if not _rewind(file):
                    staying.append(os.readlink(f"/proc/self/fd/{file.descriptor}"))
        return staying

    def cut_channels(self) -> bool:
        """Cut what the attempt may have used, since an old answer may wait there. Say whether there was any."""
        used = [each for each in self._channels if each.usage is None or each.usage != self._usage(each.descriptor)]
        for each in used:
            # This fails every read and write. A closed descriptor would be used again, and an empty one looks finished.
            with socket.socket() as unconnected:
                os.dup2(unconnected.fileno(), each.descriptor, os.get_inheritable(each.descriptor))
        return bool(used)

    def _usage(self, descriptor: int) -> object:
        with suppress(OSError):
            status = os.fstat(descriptor)
            if stat.S_ISFIFO(status.st_mode):
                return _waiting_bytes(descriptor) if status.st_ino in self._own_pipes else None
            channel = socket.SocketType(fileno=descriptor)
            try:
                return self._usage_of_socket(channel)
            finally:
                channel.detach()
        return None

    def _usage_of_socket(self, channel: socket.SocketType) -> object:
        if channel.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN):
            return "listening"
        waiting = _waiting_bytes(channel.fileno())
        if channel.type == socket.SOCK_DGRAM:  # as of syslog and statsd, which send and expect no answer
            return waiting
        if channel.family == socket.AF_UNIX:
            peer = struct.unpack("3i", channel.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]
            return waiting if peer in self._own_pids else None
        counters = channel.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO_BYTES.stop)[_TCP_INFO_BYTES]
        return (waiting, counters) if any(counters) else None


def _waiting_bytes(descriptor: int) -> bytes:
    return ioctl(descriptor, FIONREAD, bytes(4))


def _log_descriptors() -> set[int]:
    loggers = (logging.root, *logging.root.manager.loggerDict.values())
    found = set()
    for logger in loggers:
        for handler in getattr(logger, "handlers", ()):
            with suppress(AttributeError, OSError, ValueError):
                found.add(handler.stream.fileno())
    return found


def _resource_tracker() -> int | None:
    """Return the descriptor of the pipe to multiprocessing's resource tracker, which is only ever written to."""
    tracker = getattr(sys.modules.get("multiprocessing.resource_tracker"), "_resource_tracker", None)
    return getattr(tracker, "_fd", None)


def _rewind(file: _OpenFile) -> bool:
    """The spare shares each file's position with the failed attempt. Return False if bytes that it wrote remain."""
    offset, status = os.lseek(file.descriptor, 0, os.SEEK_CUR), os.fstat(file.descriptor)
    flags = fcntl(file.descriptor, F_GETFL)
    os.lseek(file.descriptor, file.offset, os.SEEK_SET)
    is_unchanged = (status.st_size, status.st_mtime_ns) == (file.size, file.modified)
    if is_unchanged or flags & os.O_ACCMODE == os.O_RDONLY:
        return True
    if flags & os.O_APPEND:
        return offset == file.offset  # then only others have added to it
    # Otherwise some of the new bytes may be another job's, or the file may have changed in the middle.
    has_only_grown = file.offset == file.size < offset == status.st_size and flags & os.O_ACCMODE == os.O_WRONLY
    if has_only_grown and not processes.others_hold(file.descriptor):
        os.ftruncate(file.descriptor, file.size)
        return True
    return False
