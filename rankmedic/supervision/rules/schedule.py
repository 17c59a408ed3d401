"""Which ranks may start now. It reads no clock and starts nothing."""

import heapq
import math
from array import array
from collections.abc import Iterable
from dataclasses import dataclass

from rankmedic.model.events import Resources

MAX_STAGGER = 5.0
SHORT_SECONDS = 0.5
"""While ranks take less than this, the next are given out ahead. Each is then on record as begun a moment early."""
_EASE_AFTER_BACKOFFS = 4


@dataclass
class _Running:
    since: float
    limit: int | None
    """The most ranks that may run while this one does."""
    together: int = 1
    """The most ranks that have run at once since it started."""


class Schedule:
    """Retries that are due go before first attempts. Under pressure, fewer ranks run at once until it eases."""

    def __init__(
        self,
        ranks: Iterable[int],
        capacity: int,
        backoff: float,
        *,
        in_order: bool = False,
        ahead: int = 0,
        pause: float = 0,
    ) -> None:
        self._pause = pause
        self._most_ahead = ahead
        self._ahead = 0
        self.in_order = in_order
        """A new rank waits for the retries of those before it."""
        self.capacity = capacity
        self.window = capacity
        """How many ranks may run at once just now. Under pressure it is below the capacity."""
        self.running: dict[int, _Running] = {}
        self._backoff = backoff
        self._fresh = array("l", ranks)[::-1]
        """The ranks that have had no attempt, with the next one at the end."""
        self._later: list[tuple[float, int, Resources]] = []
        """A heap of the retries that still wait, by the time at which each is due."""
        self._due: list[tuple[float, int, Resources]] = []
        """A heap of the retries that are due, by their negated limit, so those that share the machine best go first."""
        self._last: list[tuple[float, int, Resources]] = []
        """As `_later`, for the attempts that wait until no other rank is left."""
        self._halved_at = self._eased_at = self._started_at = self._ended_at = -math.inf

    @property
    def queued(self) -> int:
        return len(self._fresh) + len(self._later) + len(self._due) + len(self._last)

    def retry(self, rank: int, at: float, resources: Resources, *, is_last: bool = False) -> None:
        """A last attempt waits until no other rank is left."""
        heap = self._last if is_last and not self.in_order else self._later
        heapq.heappush(heap, (at, rank, resources))

    def adopt(self, rank: int, now: float) -> None:
        self.running[rank] = _Running(now, None)

    def take(self, now: float) -> list[tuple[int, Resources]]:
        """Return the ranks to start, which count as running from here on."""
        if not (self._fresh or self._later or self._due or self.running):
            self._later, self._last = self._last, []
        while self._later and self._later[0][0] <= now:
            _, rank, resources = heapq.heappop(self._later)
            heapq.heappush(self._due, (-(resources.together or math.inf), rank, resources))
        if self.window < self.capacity and now - self._eased_at >= _EASE_AFTER_BACKOFFS * max(self._backoff, 1):
            self._widen(math.ceil(self.window / 4), now)
        limit = self._limit()
        taken = []
        while len(self.running) < limit and now >= self._next_start():
            if self._due and len(self.running) < -self._due[0][0]:
                _, rank, resources = heapq.heappop(self._due)
            elif self._fresh and not (self.in_order and self._later):
                rank, resources = self._fresh.pop(), Resources()
            else:
                break
            limit = min(limit, resources.together or limit)
            self._started_at = now
            self.running[rank] = _Running(now, resources.together)
            taken.append((rank, resources))
        is_smooth = limit == self.capacity and now >= self._next_start() and not (self._due or self._later)
        while is_smooth and self._fresh and len(self.running) < limit + self._ahead:
            rank = self._fresh.pop()
            self.running[rank] = _Running(now, None)
            taken.append((rank, Resources()))
        return self._note_concurrency(taken)

    def take_probes(self, number: int, now: float) -> list[tuple[int, Resources]]:
        """As `take`, during an outage. Ranks that have not failed go first, and then the others take turns."""
        taken: list[tuple[int, Resources]] = []
        while len(taken) < number and self.queued and len(self.running) < self._limit():
            if self._fresh:
                rank, resources = self._fresh.pop(), Resources()
            else:
                _, rank, resources = heapq.heappop(self._due or self._later or self._last)
            self.running[rank] = _Running(now, resources.together)
            taken.append((rank, resources))
        return self._note_concurrency(taken)

    def _limit(self) -> int:
        return min([self.window, *(each.limit for each in self.running.values() if each.limit)])

    def _note_concurrency(self, taken: list[tuple[int, Resources]]) -> list[tuple[int, Resources]]:
        if taken:
            for each in self.running.values():
                each.together = max(each.together, min(len(self.running), self.capacity))
        return taken

    def end(self, rank: int, now: float, *, succeeded: bool) -> int:
        """Returns the most ranks that ran at once during the attempt."""
        ended = self.running.pop(rank)
        self._ended_at = now
        self._ahead = self._most_ahead if succeeded and now - ended.since < SHORT_SECONDS else 0
        if succeeded and ended.since >= self._halved_at:
            self._widen(1, now)
        return ended.together

    def halve_window(self, now: float, age: float, together: int) -> bool:
        """Halve the window after the failure of an attempt that began `age` ago, and say whether that was done.

        An attempt that began before the last halving does not halve it again.
        """
        self._eased_at = now
        if now - age < self._halved_at or self.window == 1:
            return False
        self.window = max(1, min(self.window, together) // 2)
        self._halved_at = now
        return True

    def sleep(self, now: float) -> float:
        """Return the seconds until the next wait ends, or infinity if no rank waits for a time."""
        next_retry = self._later[0][0] if self._later else now
        times = [at for at in (self._next_start(), next_retry) if at > now]
        return min(times, default=math.inf) - now

    def _next_start(self) -> float:
        """While the window is narrowed, starts are spread out."""
        if self.window < self.capacity:
            return self._started_at + min(MAX_STAGGER, self._backoff / 10)
        return self._ended_at + self._pause

    def _widen(self, by: int, now: float) -> None:
        self.window = min(self.capacity, self.window + by)
        self._eased_at = now
