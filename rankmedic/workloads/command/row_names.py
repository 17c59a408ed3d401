"""Gives each row of a table a name that stays with it when the table is edited."""

import json
from collections import Counter
from collections.abc import Sequence

from rankmedic.errors import PipelineError
from rankmedic.workloads.command.fields import row_version

Row = dict[str, str]


def named_by_columns(rows: Sequence[Row], columns: Sequence[str], location: str, *, uses_input: bool) -> dict[str, Row]:
    """Name each row by the `columns` that name its output or, without any, by its first cell.

    Rows that share that, as the lanes of one sample do, are told apart by their content.
    """
    found: dict[str, Row] = {}
    seen: Counter[str] = Counter()
    for row in rows:
        name = name_of_row(row, columns, location)
        cells = {"input": first_cell(row) if uses_input else name} | dict(sorted(row.items()))
        if name in found:
            name += f" #{row_version(json.dumps(cells))[1:]}"
        seen[name] += 1
        found[name if seen[name] == 1 else f"{name}.{seen[name]}"] = cells
    return found


def name_of_row(row: Row, columns: Sequence[str], location: str) -> str:
    cells = [row[column] for column in columns] or [first_cell(row)]
    if not any(cells):
        column = columns[0] if columns else next(iter(row))
        other = next(filter(None, row.values()), "")
        raise PipelineError(f"{location}: the column {column} names each row, and is empty in the row with {other}")
    return "/".join(cells)


def first_cell(row: Row) -> str:
    return next(iter(row.values()), "")
