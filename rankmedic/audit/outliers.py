"""Finds the ranks that kept a very different share of their documents than the others did. Pure."""

import math
import statistics
from collections.abc import Mapping

FALSE_ALARM = 0.001
"""The chance that sampling alone makes any rank of a stage stand out."""
MIN_LOG_ODDS = 1.5
SPREADS = 6
"""Input files differ by more than sampling, so a rank must also lie so far out, by the siblings' own spread."""
MIN_CHANGE = 0.25
_MAD_TO_DEVIATION = 1.4826


def far_from_siblings(counts: Mapping[int, tuple[int, int]]) -> list[int]:
    """`counts` holds the documents that each rank read, which is never 0, and wrote."""
    scale = max((written / read for read, written in counts.values()), default=0)
    if scale > 1:  # a step splits documents, or two writers take each
        counts = {rank: (math.ceil(read * scale), written) for rank, (read, written) in counts.items()}
    odds = {rank: math.log((written + 0.5) / (read - written + 0.5)) for rank, (read, written) in counts.items()}
    siblings = [odds[rank] for rank, (_, written) in counts.items() if written]
    if len(counts) < 2 or not siblings:
        return []
    centre = statistics.median(siblings)
    spread = _MAD_TO_DEVIATION * statistics.median(abs(each - centre) for each in siblings)
    usual = 1 / (1 + math.exp(-centre))

    def stands_out(rank: int) -> bool:
        read, written = counts[rank]
        if written and len(siblings) < 3:  # of two ranks that differ, neither is the odd one
            return False
        is_large = abs(written / read - usual) >= MIN_CHANGE * usual
        is_far = abs(odds[rank] - centre) > max(MIN_LOG_ODDS, SPREADS * spread)
        # Chernoff's bound on the binomial tail.
        return is_large and is_far and read * _divergence(written / read, usual) > math.log(len(counts) / FALSE_ALARM)

    return list(filter(stands_out, counts))


def _divergence(seen: float, expected: float) -> float:
    return sum(p * math.log(p / q) for p, q in ((seen, expected), (1 - seen, 1 - expected)) if p)
