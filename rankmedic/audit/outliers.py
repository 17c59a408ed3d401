"""Finds the ranks that kept a very different share of their documents than the others did. Pure."""

import math
import statistics
from array import array
from collections.abc import Iterable
from itertools import chain, compress
from operator import truediv

FALSE_ALARM = 0.001
"""The chance that sampling alone makes any rank of a stage stand out."""
MIN_LOG_ODDS = 1.5
SPREADS = 6
"""Input files differ by more than sampling, so a rank must also lie so far out, by the siblings' own spread."""
MIN_CHANGE = 0.25
_MAD_TO_DEVIATION = 1.4826


def far_from_siblings(counts: Iterable[tuple[int, int, int]]) -> list[int]:
    """Each of `counts` is a rank, the number of documents that it read, which is never 0, and how many it wrote."""
    flat = array("q", chain.from_iterable(counts))
    ranks, reads, writes = flat[0::3], flat[1::3], flat[2::3]
    scale = max(map(truediv, writes, reads), default=0)
    if scale > 1:  # a step splits documents, or two writers take each
        reads = array("q", (math.ceil(read * scale) for read in reads))
    odds = array("d", (math.log((w + 0.5) / (r - w + 0.5)) for r, w in zip(reads, writes, strict=True)))
    siblings = array("d", compress(odds, writes))
    if len(ranks) < 2 or not siblings:
        return []
    centre = statistics.median(siblings)
    spread = _MAD_TO_DEVIATION * statistics.median(abs(each - centre) for each in siblings)
    usual_share = 1 / (1 + math.exp(-centre))

    def stands_out(read: int, written: int, own_odds: float) -> bool:
        if written and len(siblings) < 3:  # of two ranks that differ, neither is the odd one
            return False
        is_large = abs(written / read - usual_share) >= MIN_CHANGE * usual_share
        is_far = abs(own_odds - centre) > max(MIN_LOG_ODDS, SPREADS * spread)
        # Chernoff's bound on the binomial tail.
        return (
            is_large and is_far and read * _divergence(written / read, usual_share) > math.log(len(ranks) / FALSE_ALARM)
        )

    return list(compress(ranks, map(stands_out, reads, writes, odds)))


def _divergence(seen: float, expected: float) -> float:
    return sum(p * math.log(p / q) for p, q in ((seen, expected), (1 - seen, 1 - expected)) if p)
