"""Which ranks may start now. It reads no clock and starts nothing."""

import heapq
import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass

from rankmedic.model.events import Resources

MAX_STAGGER = 5.0
_EASE_AFTER_BACKOFFS = 4


@dataclass
class _Running:
    since: float
    limit: int | None
    together: int = 1


class Schedule:
    """Retries that are due go before first attempts. Under pressure, fewer ranks run at once until it eases."""

    def __init__(self, ranks: Iterable[int], capacity: int, backoff: float, *, in_order: bool = False) -> None:
        self.in_order = in_order
        """A new rank waits for the retries of those before it."""
        self.capacity = self.window = capacity
        self.running: dict[int, _Running] = {}
        self._backoff = backoff
        self._fresh = array("l", ranks)[::-1]
        self._later: list[tuple[float, int, Resources]] = []
        self._due: list[tuple[float, int, Resources]] = []  # those that share the machine best come first
        self._last: list[tuple[float, int, Resources]] = []
        self._cut_at = self._eased_at = self._started_at = -math.inf

    @property
    def queued(self) -> int:
        return len(self._fresh) + len(self._later) + len(self._due) + len(self._last)

    def retry(self, rank: int, at: float, resources: Resources, *, is_last: bool = False) -> None:
        """A last attempt waits until no other rank is left."""
        heapq.heappush(self._last if is_last and not self.in_order else self._later, (at, rank, resources))

    def adopt(self, rank: int, now: float) -> None:
        self.running[rank] = _Running(now, None)

    def take(self, now: float) -> list[tuple[int, Resources]]:
        """The ranks to start, which count as running from here on."""
        if not (self._fresh or self._later or self._due or self.running):
            self._later, self._last = self._last, []
        while self._later and self._later[0][0] <= now:
            _, rank, resources = heapq.heappop(self._later)
            heapq.heappush(self._due, (-(resources.together or math.inf), rank, resources))
        if self.window < self.capacity and now - self._eased_at >= _EASE_AFTER_BACKOFFS * max(self._backoff, 1):
            self._widen(math.ceil(self.window / 4), now)
        limit, taken = self._limit(), []
        while len(self.running) < limit and now >= self._next_start():
            if self._due and len(self.running) < -self._due[0][0]:
                _, rank, resources = heapq.heappop(self._due)
            elif self._fresh and not (self.in_order and self._later):
                rank, resources = self._fresh.pop(), Resources()
            else:
                break
            limit, self._started_at = min(limit, resources.together or limit), now
            self.running[rank] = _Running(now, resources.together)
            taken.append((rank, resources))
        return self._counted(taken)

    def take_probes(self, number: int, now: float) -> list[tuple[int, Resources]]:
        """As `take`, during an outage. Ranks that have not failed go first, and then the others take turns."""
        taken: list[tuple[int, Resources]] = []
        while len(taken) < number and self.queued and len(self.running) < self._limit():
            rank, resources = (
                (self._fresh.pop(), Resources())
                if self._fresh
                else heapq.heappop(self._due or self._later or self._last)[1:]
            )
            self.running[rank] = _Running(now, resources.together)
            taken.append((rank, resources))
        return self._counted(taken)

    def _limit(self) -> int:
        return min([self.window, *(each.limit for each in self.running.values() if each.limit)])

    def _counted(self, taken: list[tuple[int, Resources]]) -> list[tuple[int, Resources]]:
        if taken:
            for each in self.running.values():
                each.together = max(each.together, len(self.running))
        return taken

    def end(self, rank: int, now: float, *, succeeded: bool) -> int:
        """Returns the most ranks that ran at once during the attempt."""
        ended = self.running.pop(rank)
        if succeeded and ended.since >= self._cut_at:
            self._widen(1, now)
        return ended.together

    def ease_off(self, now: float, age: float, together: int) -> bool:
        """Halve the window for an attempt that began `age` ago, unless that was before the last cut."""
        self._eased_at = now
        if now - age < self._cut_at or self.window == 1:
            return False
        self.window, self._cut_at = max(1, min(self.window, together) // 2), now
        return True

    def sleep(self, now: float) -> float:
        """How long nothing can start for the passing of time alone."""
        times = [at for at in (self._next_start(), self._later[0][0] if self._later else now) if at > now]
        return min(times, default=math.inf) - now

    def _next_start(self) -> float:
        """While the window is narrowed, starts are spread out."""
        return self._started_at + (min(MAX_STAGGER, self._backoff / 10) if self.window < self.capacity else 0)

    def _widen(self, by: int, now: float) -> None:
        self.window, self._eased_at = min(self.capacity, self.window + by), now
