"""Chooses the conditions to try on a column. They are fixed before any outcome is seen, so they can be counted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import log

import numpy as np

from rankmedic.analysis.explain import names
from rankmedic.analysis.explain.columns import Column, Ints, Mask, Term
from rankmedic.analysis.explain.records import Op
from rankmedic.analysis.explain.sheet import ColumnType
from rankmedic.analysis.explain.significance import gain

MIN_JOBS = 3
BINS = 64

# Faults often sit in the last few machines, so the cuts crowd towards both ends.
_TAIL = 0.1 * 0.7 ** np.arange(1, 23)
_QUANTILES = np.concatenate((_TAIL, np.linspace(0.1, 0.9, 17), 1 - _TAIL))


@dataclass(frozen=True, eq=False)
class ConditionSet:
    """Holds either the thresholds or the equalities that are tried on one column."""

    column: Column
    is_threshold: bool
    codes: Ints

    @property
    def cost(self) -> float:
        """Returns the logarithm of the number of conditions."""
        return log(len(self.codes) * (2 if self.is_threshold else 1))

    def term(self, index: int) -> Term:
        side, place = divmod(index, len(self.codes))
        return Term(self.column, (Op.BELOW, Op.FROM)[side] if self.is_threshold else Op.EQUAL, int(self.codes[place]))

    def spread(self, counts: Ints) -> Ints:
        """Turns counts by bin into counts by condition, along the first dimension."""
        if not self.is_threshold:
            return counts[1:]
        running = np.cumsum(counts[1:], axis=0)
        return np.concatenate((running[:-1], running[-1] - running[:-1]))

    @property
    def size(self) -> int:
        """Returns the number of bins. Bin 0 holds the rows that meet no condition."""
        return len(self.codes) + 1 + self.is_threshold


@dataclass(frozen=True, eq=False)
class ConditionCounts:
    """Counts the failures and the rows that meet each condition of a set."""

    conditions: ConditionSet
    cost: float  # of the whole set, though only its most promising equalities are kept
    bins: Ints  # twice each row's bin, plus 1 if the row failed
    failed: Ints
    total: Ints


def condition_sets(columns: Sequence[Column], rows: Mask) -> Iterator[ConditionSet]:
    for column in columns:
        uses = column.tally(rows)
        uses[0] = 0
        present = np.flatnonzero(uses)
        is_switch = column.kind is ColumnType.NUMBER and len(column.values) == 2 and list(column.values) == [0, 1]
        has_order = column.is_ordered and len(present) > 1 and not is_switch and not names.is_id(column.name)
        if has_order:
            yield ConditionSet(column, True, _cuts(uses, present))
        common = np.flatnonzero(uses >= MIN_JOBS)
        # A number may be a label, such as a rack. Its lowest and highest value have their thresholds already.
        is_label = column.kind is ColumnType.NUMBER and uses[common].sum() > uses.sum() / 2
        if has_order:
            common = common[(common > present[0]) & (common < present[-1])]
        if len(common) and (is_label or not has_order):
            yield ConditionSet(column, False, common)


def scan(conditions: ConditionSet, bad: Mask, good: Mask) -> ConditionCounts:
    column, cost = conditions.column, conditions.cost
    if conditions.is_threshold:
        starts = np.zeros(len(column.values) + 1, np.uint8)
        starts[1] = starts[conditions.codes] = 1
        bins = column.recoded(np.cumsum(starts, dtype=np.uint8))
        failed, passed = (conditions.spread(np.bincount(bins[rows], minlength=conditions.size)) for rows in (bad, good))
    else:
        failed, passed = column.tally(bad)[conditions.codes], column.tally(good)[conditions.codes]
        failures = int(bad.sum())
        best = np.argsort(gain(failed, failed + passed, failures, failures + int(good.sum())), kind="stable")[-BINS:]
        conditions, failed, passed = replace(conditions, codes=conditions.codes[best]), failed[best], passed[best]
        table = np.zeros(len(column.values) + 1, np.uint8)
        table[conditions.codes] = np.arange(1, len(best) + 1)
        bins = column.recoded(table)
    return ConditionCounts(
        conditions, cost, np.concatenate((2 * bins[bad] + 1, 2 * bins[good])), failed, failed + passed
    )


def _cuts(uses: Ints, present: Ints) -> Ints:
    if len(present) <= BINS:
        return present[1:]
    running = np.cumsum(uses[present])
    ranks = np.clip(_QUANTILES * running[-1], MIN_JOBS, running[-1] - MIN_JOBS)
    places = np.clip(np.searchsorted(running, ranks) + 1, 1, len(present) - 1)
    cuts: Ints = present[np.unique(places)]
    return cuts
