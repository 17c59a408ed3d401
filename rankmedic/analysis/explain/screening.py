"""Finds the columns that cannot be causes: ids, and those that restate the outcome."""

import numpy as np

from rankmedic.analysis.explain import names
from rankmedic.analysis.explain.columns import Column, Mask
from rankmedic.analysis.explain.outcome import SUCCESS_WORDS
from rankmedic.analysis.explain.records import Reason
from rankmedic.analysis.explain.sheet import ColumnType

_NEARLY_ALL = 0.95
_ALL_BUT_SLIPS = 0.995
_ENOUGH = 5
"""With fewer failures or successes than this, chance alone lets a column divide them."""


def exclusion_reason(column: Column, failed: Mask, counted: Mask) -> Reason | None:
    """Says why a column cannot be a cause, or returns None. `counted` picks one attempt of each job."""
    name = column.name
    if names.is_outcome(name) or (column.kind is ColumnType.NUMBER and names.is_duration(name)):
        return Reason.OUTCOME
    if _is_id(column, counted):
        return Reason.ID
    if not names.is_setting(name) and _separates(column, failed):
        return Reason.SEPARATES
    return None


def _is_id(column: Column, counted: Mask) -> bool:
    uses = column.tally(counted)[1:]
    jobs, distinct = int(uses.sum()), np.count_nonzero(uses)
    if jobs < _ENOUGH or distinct < 0.9 * jobs or column.kind in (ColumnType.TIME, ColumnType.CLOCK):
        return False
    if not column.is_ordered:
        return bool(uses.max() < _ENOUGH)
    values = np.asarray(column.values, float)
    is_counter = bool((values % 1 == 0).all() and values[-1] - values[0] < 1.1 * len(values))
    return names.is_id(column.name) or (is_counter and not names.is_setting(column.name))


def _separates(column: Column, failed: Mask) -> bool:
    bad, good = column.tally(failed), column.tally(~failed)
    failures, successes = int(bad.sum()), int(good.sum())
    if min(failures, successes) < _ENOUGH:
        return False
    # Filled in only on failure, like an error text, or only on success, like the size of the output.
    if good[0] == successes and bad[1:].sum() >= _ENOUGH and np.count_nonzero(bad[1:]) > 1:
        return True
    if bad[0] >= _NEARLY_ALL * failures and good[0] <= (1 - _ALL_BUT_SLIPS) * successes:
        return True
    # One value for success and any other for failure, like an exit code.
    usual = int(good.argmax())
    if good[usual] >= _ALL_BUT_SLIPS * successes:
        word = str(column.values[usual - 1]).lower().removesuffix(".0") if usual else "0"
        if bad[usual] <= ((1 - _NEARLY_ALL) * failures if word in SUCCESS_WORDS else 0):
            return True
    # A measure with all failures on one side, like the rows that were written.
    if column.kind is ColumnType.NUMBER and bad[1:].any() and good[1:].any():
        failing, passing = np.flatnonzero(bad[1:]), np.flatnonzero(good[1:])
        return bool(failing[-1] < passing[0] or passing[-1] < failing[0])
    return False
