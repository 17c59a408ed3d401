"""Stores a typed column as its distinct values in order, and for each row the number of its value."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from math import floor, log10
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rankmedic.analysis.explain.records import Condition, Op, shown
from rankmedic.analysis.explain.sheet import ColumnType

Mask = NDArray[np.bool_]
Ints = NDArray[np.integer[Any]]
Floats = NDArray[np.float64]

_FEW_VALUES = 16
_TIME_STEPS = (86400, 3600, 600, 60, 10, 1)


@dataclass(frozen=True, eq=False)
class Column:
    name: str
    kind: ColumnType
    values: Sequence[str] | Floats
    codes: Ints  # 1 stands for the first value, and 0 for an empty cell
    rows: int
    owners: Ints | None = None  # where rows hold sets, the row to which each code belongs

    @property
    def is_ordered(self) -> bool:
        return self.kind in (ColumnType.NUMBER, ColumnType.TIME, ColumnType.CLOCK)

    def tally(self, rows: Mask) -> Ints:
        """Counts how many of these rows have each code."""
        chosen = self.codes[rows if self.owners is None else rows[self.owners]]
        return np.bincount(chosen, minlength=len(self.values) + 1)

    def recoded(self, table: Ints) -> Ints:
        """Looks up each row's code in `table`, and takes the highest result where a row has several."""
        if self.owners is None:
            return table[self.codes]
        result = np.zeros(self.rows, table.dtype)
        np.maximum.at(result, self.owners, table[self.codes])
        return result

    def sole_codes(self) -> Ints:
        """Returns one code for each row, which is 0 where the row has several."""
        if self.owners is None:
            return self.codes
        alone = np.bincount(self.owners, minlength=self.rows) == 1
        return np.where(alone, self.recoded(np.arange(len(self.values) + 1)), 0)

    def label(self, code: int) -> str:
        return shown(str(self.values[code - 1]), self.name)


@dataclass(frozen=True, slots=True)
class Term:
    """States a condition in a column's codes."""

    column: Column
    op: Op
    code: int

    def rows(self) -> Mask:
        codes = self.column.codes
        if self.op is not Op.EQUAL:
            return codes >= self.code if self.op is Op.FROM else (codes < self.code) & (codes > 0)
        mask: Mask = codes == self.code
        if self.column.owners is None:
            return mask
        return np.bincount(self.column.owners[mask], minlength=self.column.rows) > 0

    def condition(self) -> Condition:
        return Condition(shown(self.column.name), self.op, self._value())

    def _value(self) -> str | int | float | bool:
        column = self.column
        if column.kind is ColumnType.FLAG:
            return bool(column.values[self.code - 1])
        if not column.is_ordered:
            return column.label(self.code)
        value = float(column.values[self.code - 1])
        # Among a few values, such as memory sizes, a real one says more than a round one.
        if self.op is not Op.EQUAL and (len(column.values) > _FEW_VALUES or column.kind is not ColumnType.NUMBER):
            value = _roundest(float(column.values[self.code - 2]), value, column.kind)
        if column.kind is ColumnType.NUMBER:
            return int(value) if value.is_integer() else value
        return (
            datetime.fromtimestamp(value, UTC)
            .isoformat()
            .replace("+00:00", "Z" if column.kind is ColumnType.TIME else "")
        )


def _roundest(low: float, high: float, kind: ColumnType) -> float:
    """Finds the simplest number above `low` and up to `high`. Any of them divides the rows alike."""
    middle = low / 2 + high / 2
    top = floor(log10(max(abs(low), abs(high))))
    for guess in (
        (round(middle, -power) for power in range(top, top - 17, -1))
        if kind is ColumnType.NUMBER
        else (round(middle / step) * step for step in _TIME_STEPS)
    ):
        if low < guess <= high:
            return float(guess)
    return high
