"""Sets of ranks as people write them: `0-3, 7, 10-12`."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from rankmedic.model.ranks import RankSet


def spans(ranks: Iterable[int]) -> list[tuple[int, int]]:
    """The first and last rank of each unbroken run."""
    found: list[tuple[int, int]] = []
    for rank in RankSet(ranks):
        if found and found[-1][1] == rank - 1:
            found[-1] = (found[-1][0], rank)
        else:
            found.append((rank, rank))
    return found


def is_in_spans(rank: int, ordered: Sequence[tuple[int, int]]) -> bool:
    place = bisect_right(ordered, rank, key=lambda span: span[0])
    return place > 0 and rank <= ordered[place - 1][1]


def format_ranks(ranks: Iterable[int], limit: int | None = None, separator: str = ", ") -> str:
    """Write ranks as ranges. Past `limit` ranges, count the ranks left out."""
    found = spans(ranks)
    text = separator.join(str(first) if first == last else f"{first}-{last}" for first, last in found[:limit])
    if limit is not None and len(found) > limit:
        text += f" and {sum(last - first + 1 for first, last in found[limit:]):,} more"
    return text


def name_ranks(ranks: Iterable[int], limit: int | None = 20) -> str:
    """`rank 7`, or `ranks 1, 3-5`."""
    unique = RankSet(ranks)
    return f"{'rank' if len(unique) == 1 else 'ranks'} {format_ranks(unique, limit)}"


def parse_formatted(text: str) -> list[int]:
    """Undo `format_ranks`."""
    parts = (part.partition("-") for part in text.split(", ") if part)
    return [rank for first, _, last in parts for rank in range(int(first), int(last or first) + 1)]


@dataclass(frozen=True, slots=True)
class Numbering:
    """The numbers by which people know a stage's ranks. Those of a Slurm array are its task ids."""

    task_ids: tuple[int, ...] = ()
    """By rank. It is empty where the ranks go by their own numbers."""

    def number(self, rank: int) -> int:
        return self.task_ids[rank] if rank < len(self.task_ids) else rank

    def name(self, ranks: Iterable[int], limit: int | None = 20) -> str:
        return name_ranks(map(self.number, ranks), limit)

    def ids_of(self, ranks: Iterable[int]) -> tuple[int, ...]:
        return tuple(map(self.number, ranks)) if self.task_ids else ()
