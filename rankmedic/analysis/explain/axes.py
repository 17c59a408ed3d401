"""The conditions that are tried on a column. They are fixed before any outcome is looked at, so they can be counted."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import log

import numpy as np

from rankmedic.analysis.explain import names
from rankmedic.analysis.explain.chance import gain
from rankmedic.analysis.explain.columns import Column, Ints, Mask, Term
from rankmedic.analysis.explain.records import Op
from rankmedic.analysis.explain.sheet import Kind

MIN_JOBS = 3
BINS = 64

# Faults often sit in the last few machines, so the cuts crowd towards both ends.
_TAIL = 0.1 * 0.7 ** np.arange(1, 23)
_QUANTILES = np.concatenate((_TAIL, np.linspace(0.1, 0.9, 17), 1 - _TAIL))


@dataclass(frozen=True, eq=False)
class Axis:
    """Either the thresholds or the equalities of one column."""

    column: Column
    is_threshold: bool
    codes: Ints

    @property
    def cost(self) -> float:
        """The logarithm of its number of conditions."""
        return log(len(self.codes) * (2 if self.is_threshold else 1))

    def term(self, index: int) -> Term:
        side, place = divmod(index, len(self.codes))
        return Term(self.column, (Op.BELOW, Op.FROM)[side] if self.is_threshold else Op.EQUAL, int(self.codes[place]))

    def spread(self, counts: Ints) -> Ints:
        """From counts by bin to counts by condition, along the first dimension."""
        if not self.is_threshold:
            return counts[1:]
        running = np.cumsum(counts[1:], axis=0)
        return np.concatenate((running[:-1], running[-1] - running[:-1]))

    @property
    def size(self) -> int:
        """Bin 0 holds the rows that meet none of its conditions."""
        return len(self.codes) + 1 + self.is_threshold


@dataclass(frozen=True, eq=False)
class Scan:
    """An axis over the rows in play."""

    axis: Axis
    cost: float
    """That of the whole axis, of which only the most promising equalities are kept."""
    bins: Ints
    """This holds twice each row's bin, plus 1 if the row failed."""
    failed: Ints
    total: Ints
    """For each condition."""


def axes_of(columns: Sequence[Column], rows: Mask) -> Iterator[Axis]:
    for column in columns:
        uses = column.tally(rows)
        uses[0] = 0
        present = np.flatnonzero(uses)
        is_switch = column.kind is Kind.NUMBER and len(column.values) == 2 and list(column.values) == [0, 1]
        has_order = column.is_ordered and len(present) > 1 and not is_switch and not names.is_id(column.name)
        if has_order:
            yield Axis(column, True, _cuts(uses, present))
        common = np.flatnonzero(uses >= MIN_JOBS)
        # A number may be a label, such as a rack. Its lowest and highest value have their thresholds already.
        is_label = column.kind is Kind.NUMBER and uses[common].sum() > uses.sum() / 2
        if has_order:
            common = common[(common > present[0]) & (common < present[-1])]
        if len(common) and (is_label or not has_order):
            yield Axis(column, False, common)


def scan(axis: Axis, bad: Mask, good: Mask) -> Scan:
    column, cost = axis.column, axis.cost
    if axis.is_threshold:
        starts = np.zeros(len(column.values) + 1, np.uint8)
        starts[1] = starts[axis.codes] = 1
        bins = column.recoded(np.cumsum(starts, dtype=np.uint8))
        failed, passed = (axis.spread(np.bincount(bins[rows], minlength=axis.size)) for rows in (bad, good))
    else:
        failed, passed = column.tally(bad)[axis.codes], column.tally(good)[axis.codes]
        failures = int(bad.sum())
        best = np.argsort(gain(failed, failed + passed, failures, failures + int(good.sum())), kind="stable")[-BINS:]
        axis, failed, passed = replace(axis, codes=axis.codes[best]), failed[best], passed[best]
        table = np.zeros(len(column.values) + 1, np.uint8)
        table[axis.codes] = np.arange(1, len(best) + 1)
        bins = column.recoded(table)
    return Scan(axis, cost, np.concatenate((2 * bins[bad] + 1, 2 * bins[good])), failed, failed + passed)


def _cuts(uses: Ints, present: Ints) -> Ints:
    if len(present) <= BINS:
        return present[1:]
    running = np.cumsum(uses[present])
    ranks = np.clip(_QUANTILES * running[-1], MIN_JOBS, running[-1] - MIN_JOBS)
    places = np.clip(np.searchsorted(running, ranks) + 1, 1, len(present) - 1)
    cuts: Ints = present[np.unique(places)]
    return cuts
