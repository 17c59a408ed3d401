"""Reads a sample sheet: a CSV or TSV file with one input in each row. Cells stay text."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator, Set

from rankmedic.errors import PipelineError
from rankmedic.text.words import some

_SEPARATORS = ",\t;|"
_ROWS_ABOVE_HEADER = 50


def field_of(heading: str) -> str:
    """Return the field of a column, so that `Sample ID`, `sample-id` and `{Sample_ID}` are one."""
    return re.sub(r"\W+", "_", heading.strip().lower()).strip("_")


def read_table(text: str, location: str, used: Set[str]) -> dict[str, dict[str, str]]:
    """Return each row by the name in its first cell. The header is the first row that has all the `used` columns."""
    separator, start, header = _header(text, location, used)
    if twice := [name for name, times in Counter(header).items() if times > 1 and name in used]:
        raise PipelineError(f"{location} has two columns that are both {{{twice[0]}}}")
    found: dict[str, dict[str, str]] = {}
    seen: Counter[str] = Counter()
    for line, cells in _rows(text, separator, location):
        if line <= start or list(map(field_of, cells)) == header:
            continue
        if len(cells) <= max(map(header.index, used), default=0) or any(cells[len(header) :]):
            raise PipelineError(f"{location}, line {line}: it has {len(cells)} cells, and the header has {len(header)}")
        row = {name: cell for name, cell in zip(header, cells, strict=False) if name}
        if not (name := next(iter(row.values()), "")):
            raise PipelineError(f"{location}, line {line}: the first cell names the row, and it is empty")
        seen[name] += 1
        found[name if seen[name] == 1 else f"{name} #{seen[name]}"] = {"input": name} | row
    return found


def _header(text: str, location: str, used: Set[str]) -> tuple[str, int, list[str]]:
    """Return the separator, the header's line and its fields."""
    candidates = []
    for separator in _SEPARATORS:
        for _, (line, cells) in zip(range(_ROWS_ABOVE_HEADER), _rows(text, separator, None), strict=False):
            candidates.append((separator, line, list(map(field_of, cells))))
    # A title may be the name of a column, but it does not have the cells of a header.
    if fitting := [each for each in candidates if used <= set(each[2])]:
        return min(fitting, key=lambda each: (len(set(each[2]) - {""}) < 2, each[1], -len(each[2])))
    closest = max(candidates, key=lambda each: (len(used & set(each[2])), len(each[2]), -each[1]), default=(0, 0, []))[
        2
    ]
    missing, columns = some(sorted(used - set(closest))), some(filter(None, closest), 20) or "none"
    raise PipelineError(f"{location} has no column {missing}. Its columns are {columns}. For a plain brace, write {{{{")


def _rows(text: str, separator: str, location: str | None) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that are not empty. Without a `location` to name, one that cannot be read ends them."""
    reader = csv.reader(
        io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True, strict=bool(location)
    )
    try:
        for cells in reader:
            if any(stripped := [cell.strip() for cell in cells]):
                yield reader.line_num, stripped
    except csv.Error as error:
        if location:
            raise PipelineError(f"{location}, line {reader.line_num}: {error}. Check its quotes") from None
