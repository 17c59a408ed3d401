"""The document that an attempt was on when it failed."""

from dataclasses import dataclass

DocumentPosition = tuple[str, int]
"""The digest of a file's URL, and a position in it."""


@dataclass(frozen=True, slots=True)
class Span:
    """Documents that follow each other in one input file. Positions count from 0, and include both ends."""

    file: str | None
    """Redacted. None if the documents come from no file."""
    key: str | None
    first: int
    last: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Suspect:
    """What a step was holding: one document or, if it works on batches, a window of them."""

    step: int
    spans: tuple[Span, ...]
    id: str | None = None
    """Redacted. None for a window."""
    taken: int = 0
    """How many documents the step had been given."""
    held: float = 0
    """For how many seconds no document had moved."""
    can_try_singly: bool = False
    """It is cheap to give the step the window's documents one at a time."""

    @property
    def size(self) -> int:
        return sum(span.last - span.first + 1 for span in self.spans)

    @property
    def position(self) -> DocumentPosition | None:
        span = self.spans[0]
        return (span.key, span.first) if self.size == 1 and span.key else None

    def overlaps(self, other: "Suspect") -> bool:
        pairs = ((one, two) for one in self.spans for two in other.spans if one.key == two.key)
        return self.step == other.step and any(one.first <= two.last and two.first <= one.last for one, two in pairs)


@dataclass(frozen=True, slots=True, kw_only=True)
class Culprit:
    """A suspect as the report gives it. For a window, `index` is that of its first document, and `id` is None."""

    rank: int
    step: str
    file: str | None
    index: int
    id: str | None
    window: int = 1
    """How many documents there are, from that one on."""

    def __str__(self) -> str:
        where = f" of {self.file}" if self.file else ""
        if self.window > 1:
            where = f"on one of {self.window:,} documents from position {self.index}{where}"
        else:
            where = f"at position {self.index}{where}"
            if self.id:
                where += f", id {self.id}"
        return f"rank {self.rank} in {self.step}, {where}"
