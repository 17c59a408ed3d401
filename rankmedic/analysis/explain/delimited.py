"""Reads CSV and its kin. The header is the first line that names the columns we know it to have."""

import csv
from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from itertools import islice

from rankmedic.analysis.explain.sheet import Sheet, batches, key
from rankmedic.errors import RankmedicError

HEAD_LINES = 50
_SEPARATORS = "|\t;,"


@dataclass(frozen=True, slots=True)
class Header:
    line: int
    """How many lines come before it."""
    separator: str
    names: tuple[str, ...]
    quoted: bool


def find_header(head: Sequence[str], wanted: Set[str]) -> Header | None:
    keys = set(map(key, wanted))
    fitting = [header for header in _splits(head) if keys <= set(map(key, header.names))]
    # A title may be the very word that we look for, but it is narrower than the table.
    return next((header for header in fitting if _width(header) > 1), fitting[0] if fitting else None)


def likely_header(head: Sequence[str]) -> Header | None:
    """For telling the user which columns there are."""
    return max(_splits(head), key=_width, default=None)


def read_delimited(lines: Iterable[str], header: Header, *, raw: bool = False) -> tuple[Sheet, int]:
    """`raw` is for a program that quotes nothing. Its rows with a separator in a value are counted, not read."""
    reader = csv.reader(
        islice(lines, header.line + 1, None),
        delimiter=header.separator,
        quoting=csv.QUOTE_NONE if raw and not header.quoted else csv.QUOTE_MINIMAL,
        skipinitialspace=True,
    )
    names, width, broken = _unique(header.names), len(header.names), 0
    again = list(header.names)

    def rows() -> Iterator[list[str]]:
        nonlocal broken
        start = 1
        for row in reader:
            if len(row) != width:
                if raw and len(row) > width and any(row):
                    broken, row = broken + 1, []
                elif not any(map(str.strip, row[width:])):
                    row = [*row, *[""] * width][:width]
                else:
                    raise RankmedicError(
                        f"line {header.line + 1 + start} has {len(row)} fields and the header has {width}; "
                        f"a value that holds {header.separator!r} needs quotes"
                    )
            if reader.line_num > start and max(cell.count(header.separator) for cell in row) >= width - 1 > 0:
                _refuse_open_quote(row, header, header.line + 1 + start)
            if any(map(str.strip, row)) and row != again:
                yield row
            start = reader.line_num + 1

    sheet = Sheet()
    sheet.extend({name: () for name in names if name}, 0)
    try:
        for batch in batches(rows()):
            columns = zip(names, zip(*batch, strict=True), strict=True)
            sheet.extend({name: cells for name, cells in columns if name}, len(batch))
    except csv.Error as error:
        raise RankmedicError(f"line {header.line + 1 + reader.line_num} is no CSV: {error}") from None
    return sheet, broken


def _refuse_open_quote(row: list[str], header: Header, line: int) -> None:
    """A value may span lines. One that holds whole rows has swallowed them."""
    inner = [text for cell in row for text in cell.splitlines()[1:]]
    if sum(text.count(header.separator) == len(header.names) - 1 for text in inner) > len(inner) / 2:
        raise RankmedicError(f"line {line} opens a quote and does not close it")


def _splits(head: Sequence[str]) -> Iterator[Header]:
    for number, line in enumerate(head):
        headers = []
        for separator in _SEPARATORS:
            try:
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:
                continue
            headers.append(Header(number, separator, tuple(map(str.strip, cells)), '"' in line))
        yield from sorted(filter(_width, headers), key=_width, reverse=True)


def _width(header: Header) -> int:
    return sum(map(bool, header.names))


def _unique(names: Sequence[str]) -> list[str]:
    """A second `size` becomes `size.2`. A column with no name, such as an index, keeps none and is skipped."""
    seen: dict[str, int] = {}
    unique = []
    for name in names:
        seen[key(name)] = number = seen.get(key(name), 0) + 1
        unique.append(f"{name}.{number}" if name and number > 1 else name)
    return unique
