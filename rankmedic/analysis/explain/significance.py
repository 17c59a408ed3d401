"""Measures how far a group's failures go beyond chance. Probabilities are natural logarithms, as most are tiny."""

import numpy as np
from numpy.typing import ArrayLike

from rankmedic.analysis.explain.columns import Floats
from rankmedic.model.fisher import log_chance_of_at_least

MIN_ODDS_RATIO = 1.25
"""Among a million jobs, 4.2% against 4.0% is beyond chance, and of no use to anyone."""


def log_p(failed: int, total: int, all_failed: int, everyone: int) -> float:
    """Returns the chance of so many failures or more in a random group of this size, by Fisher's exact test."""
    passed, failed_outside = total - failed, all_failed - failed
    passed_outside = everyone - total - failed_outside
    if failed * passed_outside <= MIN_ODDS_RATIO * passed * failed_outside:
        return 0.0
    return log_chance_of_at_least(failed, total, all_failed, everyone)


def gain(failed: ArrayLike, total: ArrayLike, all_failed: int, everyone: int) -> Floats:
    """Returns the log-likelihood gained by giving each group its own rate, negated where it fails less than others."""
    inside, size = np.asarray(failed, float), np.asarray(total, float)
    outside, rest = all_failed - inside, everyone - size
    terms = _x_log_x(np.array([inside, size - inside, size, outside, rest - outside, rest]))
    pooled = _x_log_x(np.array([all_failed, everyone - all_failed, everyone], float))
    split = (terms[0] + terms[1] - terms[2]) + (terms[3] + terms[4] - terms[5])
    result: Floats = (split - (pooled[0] + pooled[1] - pooled[2])) * np.sign(inside * everyone - size * all_failed)
    return result


def _x_log_x(x: Floats) -> Floats:
    result: Floats = x * np.log(np.maximum(x, 1))
    return result
