"""Finds the header of a table whose cells are separated by commas, semicolons, tabs or bars."""

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

HEAD_LINES = 200
"""A header is looked for in so many lines. Titles and an instrument's settings may stand above it."""
_MAX_LINES_OF_A_HEADER = 20


@lru_cache(maxsize=1 << 14)
def column_key(name: str) -> str:
    """Normalises a column name, so that `Exit Code`, `exit_code` and `ExitCode` are one."""
    return re.sub(r"[\s_-]+", "", name.casefold())


@dataclass(frozen=True, slots=True)
class Header:
    line: int
    """Its last line, from 1."""
    separator: str
    names: tuple[str, ...]
    has_quotes: bool

    @property
    def width(self) -> int:
        return sum(map(bool, self.names))

    def has(self, *names: str) -> bool:
        return set(map(column_key, names)) <= set(map(column_key, self.names))


def possible_headers(lines: Sequence[str]) -> list[Header]:
    """Split each line at each separator. The earliest line comes first, and then the split with the most columns."""
    headers = []
    for first in range(len(lines)):
        last = _end_of_row(lines, first)
        text = " ".join(lines[first : last + 1])[: csv.field_size_limit()].replace("\r", " ")
        for separator in "|\t;,":
            for cells in csv.reader([text], delimiter=separator, skipinitialspace=True):
                headers.append(Header(last + 1, separator, tuple(map(str.strip, cells)), '"' in text))
    # A title may be the very name that is looked for, so a line of one column comes last.
    return sorted(headers, key=lambda header: (header.width < 2, header.line, -header.width))


def _end_of_row(lines: Sequence[str], first: int) -> int:
    """A spreadsheet saves a heading that was wrapped by hand with its line break, in quotes."""
    if not re.search(r'(?:^|[,;\t|])"', lines[first]):
        return first
    quotes = 0
    for last in range(first, min(len(lines), first + _MAX_LINES_OF_A_HEADER)):
        quotes += lines[last].count('"')
        if quotes % 2 == 0:
            return last
    return first
