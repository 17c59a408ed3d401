"""Sets and maps of ranks that take a few bytes for each, where Python's own take about a hundred."""

import math
from array import array
from collections.abc import Iterable, Iterator, MutableMapping, MutableSet
from itertools import compress, count


class RankSet(MutableSet[int]):
    """A set of ranks that iterates in ascending order."""

    def __init__(self, ranks: Iterable[int] = ()) -> None:
        self._flags, self._size = bytearray(), 0
        for rank in ranks:
            self.add(rank)

    def __contains__(self, rank: object) -> bool:
        return isinstance(rank, int) and 0 <= rank < len(self._flags) and self._flags[rank] == 1

    def __iter__(self) -> Iterator[int]:
        return compress(count(), self._flags)

    def __len__(self) -> int:
        return self._size

    def __repr__(self) -> str:
        return f"RankSet({list(self)})"

    def add(self, value: int) -> None:
        if value >= len(self._flags):
            self._flags.extend(bytes(value + 1 - len(self._flags)))
        self._size += 1 - self._flags[value]
        self._flags[value] = 1

    def discard(self, value: int) -> None:
        if value in self:
            self._flags[value], self._size = 0, self._size - 1

    def clear(self) -> None:
        self._flags, self._size = bytearray(), 0


class RankTimes(MutableMapping[int, float]):
    """A time for each of some ranks."""

    def __init__(self, times: Iterable[tuple[int, float]] = ()) -> None:
        self._ranks, self._times = RankSet(), array("d")
        self.update(times)

    def __getitem__(self, rank: int) -> float:
        if rank not in self._ranks:
            raise KeyError(rank)
        return self._times[rank]

    def __setitem__(self, rank: int, time: float) -> None:
        self._times.extend([math.nan] * (rank + 1 - len(self._times)))
        self._times[rank] = time
        self._ranks.add(rank)

    def __delitem__(self, rank: int) -> None:
        self._ranks.remove(rank)

    def __contains__(self, rank: object) -> bool:
        return rank in self._ranks

    def __iter__(self) -> Iterator[int]:
        return iter(self._ranks)

    def __len__(self) -> int:
        return len(self._ranks)
