"""Finds and ends every process that an attempt started, also one that left its group or session. It needs Linux."""

import ctypes
import os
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
        found = [pid for pid in roots if pid in self.usage]
        for pid in found:
            found += self.children[pid]
        return found

    def usage_of_tree(self, root: int, without: int | None = None) -> Usage | None:
        every = [self.usage[pid] for pid in self.trees([root]) if pid != without]
        return Usage(sum(each.cpu_seconds for each in every), sum(each.memory for each in every)) if every else None


def children_of(pid: int) -> list[int]:
    """Return the children that any of a process's threads has started."""
    try:
        return [
            int(each)
            for task in Path(f"/proc/{pid}/task").iterdir()
            for each in (task / "children").read_bytes().split()
        ]
    except OSError:  # not every kernel has these files
        return ProcessTable().children[pid]


def others_hold(descriptor: int) -> bool:
    """Say whether another process has the same file open."""
    own = os.fstat(descriptor)
    for link in (each for each in Path("/proc").glob("[0-9]*/fd/*") if each.parts[2] != str(os.getpid())):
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
    """Mark this process's descendants, for the case that the fork server is killed too and cannot end them.

    A program that is executed keeps the variable, and a child that is only forked keeps the descriptor.
    """
    os.environ.update(marking_variable(stage, rank, attempt))
    with suppress(OSError):
        os.dup2(memory_file(f"{_VARIABLE}={os.environ[_VARIABLE]}"), _MARK_DESCRIPTOR, inheritable=False)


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
    while time.monotonic() < deadline and (doomed := (table := ProcessTable()).trees(roots(table))):
        for pid in doomed:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)


def has_open_under(pid: int, folder: str) -> bool:
    with suppress(OSError):
        return any(os.readlink(link).startswith(f"{folder}/") for link in Path(f"/proc/{pid}/fd").iterdir())
    return False


def memory_of(pid: int) -> int:
    with suppress(OSError):
        return int(Path(f"/proc/{pid}/statm").read_bytes().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    return 0
