"""Finds the rules that stand out among some rows, after correcting for every rule that could have been tried.

This is Bonferroni's correction with weights: each set of conditions, and each pair of sets, has an equal share of the
risk of a false finding and divides it among its rules. So a column of 700 hosts does not drown one of two kernels.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement
from math import log, prod

import numpy as np

from rankmedic.analysis.explain.columns import Ints, Mask, Term
from rankmedic.analysis.explain.conditions import MIN_JOBS, ConditionCounts, ConditionSet, scan
from rankmedic.analysis.explain.records import Op
from rankmedic.analysis.explain.significance import gain, log_p

SINGLE_RISK = 0.025
PAIR_RISK = 0.005
"""These two add up to the highest chance that a table of pure noise gives a finding."""
NEEDLESS_RISK = 0.01  # the chance that a true rule is given a second condition which adds nothing
PAIRED_SETS = 40


@dataclass(frozen=True, slots=True)
class Rule:
    terms: tuple[Term, ...]
    costs: tuple[float, ...]  # for each term, the logarithm of the number of conditions it was chosen from
    gain: float
    log_p: float  # corrected for the rules tried

    @property
    def merit(self) -> float:
        return self.gain - sum(self.costs)

    def rows(self) -> Mask:
        rows: Mask = np.logical_and.reduce([term.rows() for term in self.terms])
        return rows


class Search:
    def __init__(self, sets: Sequence[ConditionSet], failed: Mask, rows: Mask) -> None:
        self._bad, self._good = rows & failed, rows & ~failed
        self._all = int(self._bad.sum()), int(rows.sum())
        self._scans = [scan(conditions, self._bad, self._good) for conditions in sets]
        self._set_cost = log(len(sets))
        # No group within three standard deviations can pass, and logarithms are dear. This is by size of group.
        rate, sizes = self._all[0] / self._all[1], np.arange(self._all[1] + 1)
        deviations = np.sqrt(rate * (1 - rate) * sizes * (1 - sizes / self._all[1]))
        self._chance_limit = (sizes * rate + 3 * deviations).astype(np.int32)

    def singles(self) -> Iterator[Rule]:
        """Yields the best condition of each set, where it is beyond chance."""
        for own in self._scans:
            gains = gain(own.failed, own.total, *self._all)
            best, cost = int(gains.argmax()), own.cost + self._set_cost
            corrected = log_p(int(own.failed[best]), int(own.total[best]), *self._all) + cost
            if corrected < log(SINGLE_RISK) and own.total[best] >= MIN_JOBS:
                yield Rule((own.conditions.term(best),), (cost,), float(gains[best]), corrected)

    def pairs(self) -> Iterator[Rule]:
        """Yields the best pair of conditions from each two sets. Two thresholds of one set make a range."""
        promise = {own: float(gain(own.failed, own.total, *self._all).max()) - own.cost for own in self._scans}
        chosen = set(sorted(self._scans, key=promise.__getitem__)[-PAIRED_SETS:])
        for a, b in combinations_with_replacement([own for own in self._scans if own in chosen], 2):
            can_pair = a.conditions.column is not b.conditions.column or (a is b and a.conditions.is_threshold)
            if can_pair and (rule := self._pair(a, b)):
                yield rule

    def sharpened(self, rule: Rule) -> Rule | None:
        """Moves each threshold to the best value of all, and returns None if a term is then needless."""
        terms = list(rule.terms)
        for place in (0,) if len(terms) == 1 else (0, 1, 0):
            if terms[place].op is not Op.EQUAL:
                terms[place] = self._best_threshold(terms[place], terms[1 - place].rows() if terms[1:] else None)
        rule = replace(rule, terms=tuple(terms))
        counts = self._counts(rule.rows())
        if len(terms) == 2 and not _both_matter(counts, [self._counts(term.rows()) for term in terms], rule.costs):
            return None
        return replace(rule, gain=float(gain(*counts, *self._all)))

    def _counts(self, rows: Mask) -> tuple[int, int]:
        failed = int(np.count_nonzero(rows & self._bad))
        return failed, failed + int(np.count_nonzero(rows & self._good))

    def _best_threshold(self, term: Term, within: Mask | None) -> Term:
        bad, good = (term.column.tally(rows if within is None else rows & within) for rows in (self._bad, self._good))
        # The best group ends on a failure, which leaves few places to try.
        ends = np.flatnonzero(bad[1:])
        step = 1 if term.op is Op.BELOW else -1
        failed, total = (np.cumsum(counts[1:][::step])[::step][ends] for counts in (bad, bad + good))
        code = int(ends[gain(failed, total, *self._all).argmax()]) + (2 if term.op is Op.BELOW else 1)
        return replace(term, code=code) if 1 < code <= len(term.column.values) else term

    def _pair(self, a: ConditionCounts, b: ConditionCounts) -> Rule | None:
        passed, failed = _crossed(a, b)
        total = failed + passed
        hopeful = np.flatnonzero(failed > self._chance_limit[total])
        if not len(hopeful):
            return None
        gains = gain(failed[hopeful], total[hopeful], *self._all)
        best = int(hopeful[gains.argmax()])
        i, j = divmod(best, len(b.total))
        counts, costs = (int(failed[best]), int(total[best])), (a.cost + self._set_cost, b.cost + self._set_cost)
        corrected = log_p(*counts, *self._all) + sum(costs)
        alone = [(int(a.failed[i]), int(a.total[i])), (int(b.failed[j]), int(b.total[j]))]
        if corrected >= log(PAIR_RISK) or not _both_matter(counts, alone, costs):
            return None
        terms = (a.conditions.term(i), b.conditions.term(j))
        return Rule(terms[::-1] if a is b and terms[0].op is Op.BELOW else terms, costs, float(gains.max()), corrected)


def _crossed(a: ConditionCounts, b: ConditionCounts) -> Ints:
    """Counts the successes and the failures for each pair of conditions."""
    shape = a.conditions.size, b.conditions.size, 2
    cells = (a.bins & 0xFE).astype(np.uint16) * np.uint16(shape[1]) + b.bins
    counts = np.bincount(cells, minlength=prod(shape)).reshape(shape)
    return b.conditions.spread(a.conditions.spread(counts).swapaxes(0, 1)).T.reshape(2, -1)


def _both_matter(together: tuple[int, int], alone: Sequence[tuple[int, int]], costs: Sequence[float]) -> bool:
    """Tells whether each term stands out among the rows of the other."""
    return all(
        log_p(*together, *other) + cost < log(NEEDLESS_RISK) for other, cost in zip(alone, costs[::-1], strict=True)
    )
