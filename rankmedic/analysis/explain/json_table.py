"""Reads JSON Lines or a JSON list as a table, in which nested objects give columns such as `machine.memory`."""

import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rankmedic.analysis.explain.database import MAX_RECORD, fetch, open_database
from rankmedic.analysis.explain.sheet import CELL_END, MAX_COLUMNS, MAX_ROWS, check_size
from rankmedic.errors import RankmedicError

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

# Lists that were appended to each other arrive whole, and are unnested here. A number such as 3.10 may be a version,
# so it is quoted to keep its last zero.
_RECORDS = rf"""
    SELECT unnest(if(text ^@ '[', json_extract(text, '$[*]')::VARCHAR[], [text])) AS record FROM (
        SELECT regexp_replace(json, '([{{,]\s*"[^"\\]*"\s*:\s*)(\d+\.\d+0)\b', '\1"\2"', 'g') AS text
        FROM read_json_objects($path, format = 'auto', maximum_object_size = {MAX_RECORD}))
    LIMIT {MAX_ROWS + 1}
"""
_SHAPES = f"""
    SELECT json_structure(record), min(number) AS first, count(*)
    FROM (SELECT record, row_number() OVER () AS number FROM ({_RECORDS})) GROUP BY 1 ORDER BY first
"""
_ROWS = f"""
    SELECT array_to_string([replace(coalesce(cell, ''), chr(0), '') FOR cell IN record ->> $pointers], chr(0))
    FROM ({_RECORDS})
"""
_MALFORMED = re.compile(r"Malformed JSON .* in (line|record)\S* (\d+): ([^.]*)")
# DuckDB refuses half a surrogate pair, as in a text that was cut, and a comma after a list's last record.
_HALF_PAIR = re.compile(r"\\(?:(\\|u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w)|u[dD][89a-fA-F]\w\w)")
_LAST_COMMA = re.compile(r",(?=\s*\]\s*\Z)")


def json_records(chunks: Iterable[str]) -> Iterator[dict[str, str]]:
    """Yields each record as text, with all the columns that any record has."""
    mended = (_HALF_PAIR.sub(lambda found: found[0] if found[1] else "", _LAST_COMMA.sub("", c)) for c in chunks)
    with open_database(mended) as (database, path):
        columns: dict[str, str] = {}
        objects: set[str] = set()
        for shape in _shapes(database, path):
            for pointer, name, is_object in _fields(shape):
                if is_object:
                    objects.add(pointer)
                else:
                    columns.setdefault(pointer, name)
            if len(columns) > 10 * MAX_COLUMNS:  # A job ad has many attributes that are never stored.
                check_size(0, len(columns))
        mixed = [columns[pointer] for pointer in objects & columns.keys()]
        for row in fetch(database.execute(_ROWS, {"path": str(path), "pointers": list(columns)})) if columns else ():
            record = dict(zip(columns.values(), row.split(CELL_END), strict=True))
            yield record | {name: "" for name in mixed if record[name].startswith("{")} if mixed else record


def _shapes(database: "DuckDBPyConnection", path: Path) -> Iterator[dict[str, Any]]:
    """Yields each distinct structure of the records, and refuses a file that is no table of objects."""
    import duckdb

    try:
        shapes = database.execute(_SHAPES, {"path": str(path)}).fetchall()
    except duckdb.InvalidInputException as error:
        if found := _MALFORMED.search(str(error)):  # DuckDB's count is one too high.
            raise RankmedicError(f"it is not valid JSON, near {found[1]} {int(found[2]) - 1}: {found[3]}") from None
        if "maximum_object_size" in str(error):
            raise RankmedicError(f"it has a JSON object larger than {MAX_RECORD >> 20} MB") from None
        raise
    check_size(total := sum(count for _, _, count in shapes), 0)
    for text, number, _ in shapes:
        shape = json.loads(re.sub('(^|:)"JSON"', r"\1{}", text))  # That is its name for an empty object.
        if not isinstance(shape, dict):
            raise RankmedicError(f"record {number} is no JSON object, as each job must be")
        for name, value in shape.items():
            if total == 1 and isinstance(value, list) and isinstance(value[0], dict):
                raise RankmedicError(f"it is one JSON object; give its list of jobs alone, as `jq .{name}` does")
        yield shape
    with path.open("rb") as file:
        file.seek(max(0, path.stat().st_size - 4096))
        if file.read().rstrip().endswith((b",", b"[")):
            raise RankmedicError("the JSON list is not closed: the file is cut short")


def _fields(shape: dict[str, Any], pointer: str = "", prefix: str = "") -> Iterator[tuple[str, str, bool]]:
    """Yields the JSON pointer and the column name of each field, and whether it holds an object."""
    for name, value in shape.items():
        own = f"{pointer}/{name.replace('~', '~0').replace('/', '~1')}"
        yield own, prefix + name, isinstance(value, dict)
        if isinstance(value, dict):
            yield from _fields(value, own, f"{prefix}{name}.")
