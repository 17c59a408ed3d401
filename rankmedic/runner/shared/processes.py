"""Finds and ends every process that an attempt started, also one that left its group or session. It needs Linux."""

import ctypes
import os
import resource
import signal
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

KILL_SECONDS = 5
"""How long a killed process is waited for. One that is stuck in the kernel runs no more code of its own."""

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_VARIABLE = "RANKMEDIC_PROCESS_OF"
_MARK_DESCRIPTOR = 777
_MFD_CLOEXEC = 1


@dataclass(frozen=True, slots=True)
class Usage:
    cpu_seconds: float
    memory: int


class ProcessTable:
    """The living processes at one moment. It is empty where there is no `/proc`."""

    def __init__(self) -> None:
        self.usage: dict[int, Usage] = {}
        self.children: dict[int, list[int]] = defaultdict(list)
        ticks, page = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
        for path in Path("/proc").glob("[0-9]*"):
            with suppress(OSError, IndexError):
                # proc(5): the state is field 3, ppid 4, the times with those of reaped children 14 to 17, and rss 24.
                fields = (path / "stat").read_bytes().rpartition(b") ")[2].split()
                if fields[0] != b"Z":
                    self.usage[int(path.name)] = Usage(sum(map(int, fields[11:15])) / ticks, int(fields[21]) * page)
                    self.children[int(fields[1])].append(int(path.name))

    def trees(self, roots: Iterable[int]) -> list[int]:
        """Return the roots that are alive, and all their descendants."""
        found = [pid for pid in roots if pid in self.usage]
        for pid in found:  # the list grows as it is walked
            found += self.children[pid]
        return found

    def usage_of_tree(self, root: int, without: int | None = None) -> Usage | None:
        every = [self.usage[pid] for pid in self.trees([root]) if pid != without]
        if not every:
            return None
        return Usage(cpu_seconds=sum(each.cpu_seconds for each in every), memory=sum(each.memory for each in every))


def children_of(pid: int) -> list[int]:
    """Return the children that any of a process's threads has started."""
    children: list[int] = []
    try:
        for task in Path(f"/proc/{pid}/task").iterdir():
            children += map(int, (task / "children").read_bytes().split())
    except OSError:  # not every kernel has these files
        return ProcessTable().children[pid]
    return children


def others_hold(descriptor: int) -> bool:
    """Say whether another process has the same file open."""
    own = os.fstat(descriptor)
    for link in Path("/proc").glob("[0-9]*/fd/*"):
        if link.parts[2] == str(os.getpid()):
            continue
        with suppress(OSError):
            if os.path.samestat(link.stat(), own):
                return True
    return False


def adopt_orphans() -> None:
    """Become the parent of each descendant whose own parent ends, so that none can slip away."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def marking_variable(stage: str, rank: int, attempt: int) -> dict[str, str]:
    return {_VARIABLE: f"{stage}:{rank}:{attempt}"}


def memory_file(name: str) -> int:
    """Return the descriptor of a new file in memory. conda's builds of Python have no `os.memfd_create`."""
    descriptor: int = ctypes.CDLL(None, use_errno=True).memfd_create(os.fsencode(name), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def mark_attempt(stage: str, rank: int, attempt: int) -> None:
    """Mark this process's forks, for the case that the fork server is killed too and cannot end them.

    A program that is executed keeps `marking_variable`, and a child that is only forked keeps this descriptor.
    """
    with suppress(OSError):
        mark = memory_file(f"{_VARIABLE}={stage}:{rank}:{attempt}")
        os.dup2(mark, _MARK_DESCRIPTOR, inheritable=False)
        os.close(mark)


def unmark() -> None:
    with suppress(OSError):
        os.close(_MARK_DESCRIPTOR)


def of_earlier_attempts(table: ProcessTable, stage: str, rank: int, attempt: int) -> Iterator[int]:
    prefix = f"{_VARIABLE}={stage}:{rank}:".encode()
    for pid in table.usage:
        marks = b""
        with suppress(OSError):
            marks = Path(f"/proc/{pid}/environ").read_bytes()
            marks += os.readlink(f"/proc/{pid}/fd/{_MARK_DESCRIPTOR}".encode())
        number = marks.partition(prefix)[2].partition(b"\0")[0].partition(b" ")[0]
        if number.isdigit() and int(number) < attempt:
            yield pid


def kill_trees(roots: Callable[[ProcessTable], Iterable[int]]) -> None:
    """Kill these processes with their descendants, and look again until none is left, since they may be forking."""
    deadline = time.monotonic() + KILL_SECONDS
    while time.monotonic() < deadline:
        table = ProcessTable()
        doomed = table.trees(roots(table))
        if not doomed:
            return
        for pid in doomed:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)


def shell_exit_code(wait_status: int) -> int:
    """Return the exit code as a shell gives it, which for a signal is 128 plus its number."""
    code = os.waitstatus_to_exitcode(wait_status)
    return 128 - code if code < 0 else code


def peak_memory(usage: resource.struct_rusage) -> int:
    """Return the peak in bytes. Linux counts it in kilobytes."""
    return usage.ru_maxrss * (1024 if sys.platform == "linux" else 1)


def has_open_under(pid: int, folder: str) -> bool:
    with suppress(OSError):
        return any(os.readlink(link).startswith(f"{folder}/") for link in Path(f"/proc/{pid}/fd").iterdir())
    return False


def memory_of(pid: int) -> int:
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0


def open_files() -> set[str]:
    """Return the real paths that this process has open."""
    found = set()
    for descriptor in os.listdir("/proc/self/fd"):
        with suppress(OSError):  # the listing's own is closed again
            found.add(os.readlink(f"/proc/self/fd/{descriptor}"))
    return found
