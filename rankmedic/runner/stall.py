"""Tells a hung rank from a slow one."""

import os
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

IDLE_SHARE = 0.01
"""The share of one core below which a rank counts as idle. Background threads of a hung process stay under it."""
_MIN_CPU_SECONDS = 0.05


@dataclass(frozen=True, slots=True)
class Usage:
    cpu_seconds: float
    memory: int


def usage_of_trees(roots: list[int]) -> dict[int, Usage]:
    """What each process uses together with its descendants. Empty where there is no `/proc`."""
    own: dict[int, Usage] = {}
    children = defaultdict(list)
    ticks, page = os.sysconf("SC_CLK_TCK"), os.sysconf("SC_PAGE_SIZE")
    for path in Path("/proc").glob("[0-9]*"):
        try:
            fields = (path / "stat").read_bytes().rpartition(b") ")[2].split()
            # proc(5): ppid is field 4, the process's and its reaped children's times are 14 to 17, and rss is 24.
            own[int(path.name)] = Usage(sum(map(int, fields[11:15])) / ticks, int(fields[21]) * page)
            children[int(fields[1])].append(int(path.name))
        except (OSError, IndexError):
            continue
    totals = {}
    for root in own.keys() & roots:
        tree = [root]
        for pid in tree:
            tree += children[pid]
        totals[root] = Usage(sum(own[pid].cpu_seconds for pid in tree), sum(own[pid].memory for pid in tree))
    return totals


class StallWatch:
    def __init__(self, timeout: float, start_delay: float = 0) -> None:
        self._timeout, self._start_delay = timeout, start_delay
        self._since, self._activity, self._cpu = 0.0, object(), 0.0

    def stalled(self, seconds: float, activity: object, cpu_seconds: float) -> bool:
        """`seconds` is the attempt's age, and `activity` anything that changes when it logs or moves a document."""
        if activity != self._activity or abs(cpu_seconds - self._cpu) > max(
            _MIN_CPU_SECONDS, IDLE_SHARE * self._timeout
        ):
            self._since, self._activity, self._cpu = seconds, activity, cpu_seconds
        return seconds - max(self._since, self._start_delay) >= self._timeout
