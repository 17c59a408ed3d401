"""Reads a sample sheet: a CSV or TSV file with one input in each row. Cells stay text."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rankmedic.errors import PipelineError
from rankmedic.text.tables import Header
from rankmedic.workloads.command.columns import field_of, fields_of

_SECTION = re.compile(r"\[[^][]+\]")
_TOTAL = re.compile(
    r"(?i)(?:(?:grand|sub)[ -]?)?(?:total[se]?|sum|summe|average|avg|mean|median|gesamt|合计|合計)"
    r"(?: samples| reads)?:?(?: ?\(.*\))?:?"
)
_SUBTOTAL = re.compile(r"(?i)(?:grand|sub)[ -]?total\b.*")
_TOTALS = "it is a row of totals, and not an input. Remove it"


@dataclass(frozen=True, slots=True)
class _Row:
    line: int
    cells: list[str]
    follows_a_gap: bool


def read_rows(text: str, location: str, header: Header, used: Sequence[str]) -> list[dict[str, str]]:
    """Return the rows below the header, each with its cells by field. `used` are the fields that every row needs."""
    fields = fields_of(header)
    needed = max(map(fields.index, used), default=0) + 1
    rows = list(_own_rows(text, location, header))
    for row in rows:
        if problem := _problem_of(row, header, needed):
            raise PipelineError(f"{location}, line {row.line}: {problem}")
    if len(rows) > 1 and _is_totals(rows[-1].cells, [row.cells for row in rows[:-1]]):
        raise PipelineError(f"{location}, line {rows[-1].line}: {_TOTALS}")
    return [{field: cell for field, cell in zip(fields, row.cells, strict=False) if field} for row in rows]


def _own_rows(text: str, location: str, header: Header) -> Iterator[_Row]:
    """Leave out the other sections, as an Illumina sample sheet has, and the header where two sheets were joined."""
    above = re.split(r"\r\n?|\n", text, maxsplit=header.line)[: header.line]
    has_sections = any(_SECTION.match(line.lstrip('" ')) for line in above)
    headings = _headings_in(header.names)
    is_own = True
    for row in _rows_below(text, location, header):
        is_title = not any(row.cells[1:]) and _SECTION.fullmatch(row.cells[0])
        if is_title and (has_sections or row.follows_a_gap):
            is_own = False
        elif _headings_in(row.cells) == headings:
            is_own = True
        elif is_own:
            yield row


def _headings_in(cells: Sequence[str]) -> list[str]:
    """Return the fields that these cells would have as headings, without the empty ones at the end."""
    return "\0".join(map(field_of, cells)).rstrip("\0").split("\0")


def _problem_of(row: _Row, header: Header, needed: int) -> str | None:
    width = len(header.names)
    cells = row.cells
    inner_lines = [line for cell in cells for line in cell.split("\n")[1:]]
    if width > 1 and any(line.count(header.separator) == width - 1 for line in inner_lines[-1:] + inner_lines[:1]):
        return "a quote opens above it, and takes in what looks like other rows. Check its quotes"
    if not any(cells[1:]) and (_SECTION.fullmatch(cells[0]) or (row.follows_a_gap and needed > 1)):
        return "it has one cell, like a title or a note. Fill it in, or remove it"
    if len(cells) < needed or any(cells[width:]):
        return f"it has {len(cells)} cells, and the header has {width}"
    if width > 1 and sorted(_headings_in(cells)) == sorted(_headings_in(header.names)):
        return "it is the header with its columns in another order. Give all rows the same order"
    return _TOTALS if _SUBTOTAL.fullmatch(cells[0]) else None


def _rows_below(text: str, location: str, header: Header) -> Iterator[_Row]:
    """Yield the rows that are not empty."""
    lines = io.StringIO(text, newline=None)
    for _ in range(header.line):
        lines.readline()
    reader = csv.reader(lines, delimiter=header.separator, skipinitialspace=True, strict=True)
    follows_a_gap = False
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            if any(stripped):
                yield _Row(header.line + reader.line_num, stripped, follows_a_gap)
            follows_a_gap = not any(stripped)
    except csv.Error as error:
        raise PipelineError(f"{location}, line {header.line + reader.line_num}: {error}. Check its quotes") from None


def _is_totals(last: Sequence[str], others: Sequence[Sequence[str]]) -> bool:
    """Say whether the last row is a row of totals.

    It is if its label says so, or if it adds up a column and leaves empty the columns of text that all other rows fill.
    """
    if _TOTAL.fullmatch(next(filter(None, last))):
        return True
    has_a_sum = lacks_text = False
    for place in range(1, min(map(len, others))):
        cell = last[place] if place < len(last) else ""
        numbers = [_number(row[place]) for row in others]
        if not any(map(math.isnan, numbers)):
            has_a_sum |= len(others) > 1 and math.isclose(_number(cell), sum(numbers))
        elif all(row[place] for row in others):
            if cell:
                return False
            lacks_text = True
    return has_a_sum and lacks_text


def _number(cell: str) -> float:
    try:
        return float(cell.replace(",", ""))
    except ValueError:
        return math.nan
