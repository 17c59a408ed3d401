"""Holds a source as it was read: columns of text, before anything is known of their types."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from itertools import chain, compress, islice
from typing import Any, Self, TypeVar

from rankmedic.analysis.explain.records import Reason, shown
from rankmedic.errors import RankmedicError
from rankmedic.text.tables import column_key
from rankmedic.text.words import some

MAX_ROWS = 2_000_000
MAX_COLUMNS = 1000
MAX_CELLS = 100_000_000
MEMBERS = "\x1f"  # separates the members of a cell that holds a set
CELL_END = "\0"

T = TypeVar("T")


class ColumnType(Enum):
    TEXT = auto()
    SET = auto()
    FLAG = auto()
    NUMBER = auto()
    TIME = auto()  # seconds since 1970
    CLOCK = auto()  # the same, on a clock whose time zone is unknown


class Sheet:
    """Stores each batch of a column as one string, so that a table takes no more memory than its file."""

    def __init__(self) -> None:
        self.rows = 0
        self._columns: dict[str, list[str]] = {}
        self._spellings: dict[str, str] = {}

    @classmethod
    def of(cls, records: Iterable[Mapping[str, Any]]) -> Self:
        sheet = cls()
        for batch in _batches(records):
            names = dict.fromkeys(chain.from_iterable(batch))
            check_size(sheet.rows, len(names))
            sheet.extend({name: [record.get(name, "") for record in batch] for name in names}, len(batch))
        return sheet

    @classmethod
    def of_rows(cls, names: Sequence[str], rows: Iterable[str]) -> Self:
        """Splits rows at CELL_END. A column with no name, such as an index, is skipped."""
        sheet = cls()
        for batch in chain([[]], _batches(rows)):
            cells = CELL_END.join(batch).split(CELL_END)
            sheet.extend({name: cells[place :: len(names)] for place, name in enumerate(names) if name}, len(batch))
        return sheet

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def extend(self, columns: Mapping[str, Sequence[Any]], rows: int) -> None:
        merged: dict[str, Sequence[Any]] = {}
        for spelling, cells in columns.items():
            name = self._spellings.setdefault(column_key(spelling), spelling.strip())
            earlier = merged.get(name)
            merged[name] = [b if a == "" else a for a, b in zip(earlier, cells, strict=True)] if earlier else cells
            if name not in self._columns:
                self._columns[name] = [CELL_END * (self.rows - 1)] if self.rows else []
        self.rows += rows
        check_size(self.rows, len(self._columns))
        for name, packed in self._columns.items() if rows else ():
            packed.append(_pack(merged[name]) if name in merged else CELL_END * (rows - 1))

    def put(self, name: str, cells: Sequence[Any]) -> str:
        """Adds a column or replaces it, and returns its name."""
        name = self._spellings.setdefault(column_key(name), name)
        self._columns[name] = [_pack(cells)]
        return name

    def only(self, rows: Sequence[bool]) -> "Sheet":
        kept = Sheet()
        kept.rows = sum(rows)
        for name in self.names:
            kept.put(name, list(compress(self.cells(name), rows)))
        return kept

    def cells(self, name: str | None) -> list[str]:
        """Returns the stripped cells of a column, or empty ones if `name` is None."""
        if name is None or not self.rows:
            return [""] * self.rows
        text = CELL_END.join(self._columns[name])
        cells = text.split(CELL_END)
        return cells if text.split(maxsplit=1) == [text] else list(map(str.strip, cells))

    def find(self, *names: str) -> str | None:
        """Returns the sheet's own spelling of the first of these names that it has."""
        return next((self._spellings[column_key(name)] for name in names if column_key(name) in self._spellings), None)

    def named(self, name: str, option: str) -> str:
        if found := self.find(name):
            return found
        raise RankmedicError(f"{option}: there is no column {name!r}, only {some(map(shown, self.names), 20)}")


@dataclass(frozen=True, kw_only=True)
class AttemptTable:
    """Holds one row for each attempt, and the names of the columns that have a role of their own."""

    sheet: Sheet
    failed: Sequence[bool | None]  # None where the attempt neither failed nor succeeded
    noun: str = "job"
    job: str | None = None
    attempt: str | None = None
    host: str | None = None
    seconds: str | None = None
    file: str | None = None
    ending: str | None = None
    kinds: Mapping[str, ColumnType] = field(default_factory=dict)
    """These columns are known to be settled before a job runs. The others are typed and screened."""
    left_out: Mapping[str, Reason | None] = field(default_factory=dict)  # None for one that the reader made
    decimal: str | None = "."  # assumed where a number reads both ways; None if the file gives no hint
    outcome_notes: tuple[str, ...] = ()  # on how `failed` was decided
    notes: tuple[str, ...] = ()


def check_size(rows: int, columns: int) -> None:
    for size, limit, what in ((rows, MAX_ROWS, "rows"), (columns, MAX_COLUMNS, "columns")):
        if size > limit:
            raise RankmedicError(f"the source has more than {limit:,} {what}; give a part of it")
    if rows * columns > MAX_CELLS:
        raise RankmedicError(f"the source has more than {MAX_CELLS:,} cells; give fewer rows or columns")


def _batches(items: Iterable[T]) -> Iterator[list[T]]:
    rest = iter(items)
    while batch := list(islice(rest, 2000)):
        yield batch


def _pack(cells: Sequence[Any]) -> str:
    try:
        packed = CELL_END.join(cells)
        if packed.count(CELL_END) == len(cells) - 1:
            return packed
    except TypeError:
        pass
    return CELL_END.join("" if cell is None else str(cell).replace(CELL_END, "") for cell in cells)
