"""Reads a table whose fields are separated by commas, semicolons, tabs or bars."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from rankmedic.analysis.explain.database import MAX_RECORD, fetch, open_database
from rankmedic.analysis.explain.records import shown
from rankmedic.analysis.explain.sheet import CELL_END, Sheet, check_size
from rankmedic.errors import RankmedicError
from rankmedic.text.tables import Header, column_key

# Python takes one string for a row twice as fast as it takes the cells.
_ROWS = r"""
    SELECT row FROM (SELECT concat_ws(chr(0), *COLUMNS(*)) AS row FROM (
        SELECT coalesce(COLUMNS(*), '') FROM read_csv(
            $path, columns = $columns, sep = $separator, quote = $quote, escape = $escape, header = false,
            auto_detect = false, null_padding = true, store_rejects = true, parallel = false,
            max_line_size = $longest, buffer_size = $longest)))
    WHERE regexp_matches(row, '[^\s\pZ\x00]') AND replace(row, chr(0) || ' ', chr(0)) <> $header
"""
_REJECTS = "SELECT DISTINCT line_byte_position, error_type, csv_line FROM reject_errors ORDER BY 1"
# DuckDB silently drops all that follows a quote which is never closed, so rows of this mark follow the last one.
_END = "\x04"


def read_csv(chunks: Iterator[str], header: Header, *, unquoted: bool = False) -> tuple[Sheet, int]:
    """Reads the rows below the header, which is in the first chunk.

    `unquoted` is for a program that never quotes. Its rows with a separator in a value are skipped and counted.
    """
    check_size(0, header.width)
    body = next(chunks).split("\n", header.line)[header.line :]
    text = (_without_padding(chunk, header.separator) for chunk in chain(body, chunks, [f"\n{_END}\n{_END}\n"]))
    with open_database(text) as (database, path):
        fixed = {
            "path": str(path),
            "columns": {f"c{place}": "VARCHAR" for place in range(len(header.names))},
            "separator": header.separator,
            "header": CELL_END.join(header.names),
            "longest": MAX_RECORD,
        }

        def read(quote: str, escape: str) -> tuple[Sheet, list[tuple[int, str, str]]]:
            rows = fetch(database.execute(_ROWS, fixed | {"quote": quote, "escape": escape}))
            sheet = Sheet.of_rows(list(_numbered(header.names)), _checked(rows, header))
            is_whole = len(list(rows)) == 1
            rejects = database.execute(_REJECTS).fetchall()
            return sheet, rejects if is_whole else [*rejects, (_last_open_quote(path), "UNQUOTED VALUE", "\n")]

        sheet, rejects = read("", "") if unquoted and not header.has_quotes else read('"', '"')
        if rejects and rejects[0][1] == "UNQUOTED VALUE" and len(rejects[0][2].strip().splitlines()) == 1:
            # Text goes on after a closing quote, so the writer used backslashes or gave quotes no meaning.
            database.execute("DROP TABLE reject_errors; DROP TABLE reject_scans")
            other, still = read('"', "\\") if header.has_quotes else read("", "")
            sheet, rejects = (sheet, rejects) if still else (other, [])
        for position, error, _ in rejects:
            if not (unquoted and error == "TOO MANY COLUMNS"):
                raise RankmedicError(f"line {header.line + _line_at(position, path)} {_problem(error, header)}")
    return sheet, len(rejects)


def _without_padding(text: str, separator: str) -> str:
    """Drops the spaces that would hide an opening quote from DuckDB, or count as one more field."""
    text = re.sub(f'[{separator}] +"', f'{separator}"', text) if '"' in text else text
    return re.sub("(?<! ) +\n", "\n", text) if " \n" in text else text


def _checked(rows: Iterator[str], header: Header) -> Iterator[str]:
    """Yields the rows up to the end mark. A value may span lines, but one that holds whole rows has swallowed them."""
    for row in rows:
        if row.startswith(_END):
            return
        if "\n" in row and header.width > 1:
            inner = [line for cell in row.split(CELL_END) for line in cell.split("\n")[1:]]
            if sum(line.count(header.separator) == len(header.names) - 1 for line in inner) > len(inner) / 2:
                raise RankmedicError(f"the line above {shown(inner[0])!r} opens a quote and does not close it")
        yield row


def _problem(error: str, header: Header) -> str:
    if error == "UNQUOTED VALUE":
        return "opens a quote and does not close it at the end of the value"
    if error == "TOO MANY COLUMNS":
        width = len(header.names)
        return f"has more fields than the header's {width}; a value that holds {header.separator!r} needs quotes"
    return f"is longer than {MAX_RECORD >> 20} MB"


def _line_at(position: int, path: Path) -> int:
    with path.open("rb") as file:
        lines = enumerate(file, 1)
        return next((number for number, line in lines if file.tell() >= position and line != b"\n"), 1)


def _last_open_quote(path: Path) -> int:
    with path.open("rb") as file:
        return max((file.tell() for line in file if line.count(b'"') % 2), default=0)


def _numbered(names: Sequence[str]) -> Iterator[str]:
    """Renames a second `size` to `size.2`."""
    seen: Counter[str] = Counter()
    for name in names:
        seen[column_key(name)] += 1
        yield f"{name}.{seen[column_key(name)]}" if name and seen[column_key(name)] > 1 else name
