"""Fisher's exact test, one-sided. Pure."""

from math import lgamma, log

_NEGLIGIBLE = 1e-12
_NEAR_OVERFLOW = 1e200


def log_chance_of_at_least(hits: int, size: int, all_hits: int, everyone: int) -> float:
    """Return the natural logarithm of the chance that a random group of this size has so many hits or more.

    The group is drawn from `everyone`, among whom there are `all_hits`.
    """
    misses, hits_outside = size - hits, all_hits - hits
    misses_outside = everyone - size - hits_outside
    most_extra = min(misses, hits_outside)
    # The terms are summed as multiples of a unit, which begins as the chance of exactly `hits`.
    log_unit = _log_choose(all_hits, hits) + _log_choose(everyone - all_hits, misses) - _log_choose(everyone, size)
    term = tail = 1.0
    for extra in range(most_extra):
        term *= (misses - extra) * (hits_outside - extra) / ((hits + extra + 1) * (misses_outside + extra + 1))
        tail += term
        if term < _NEGLIGIBLE * tail:
            break
        if tail > _NEAR_OVERFLOW:
            log_unit += log(tail)
            term /= tail
            tail = 1.0
    return min(0.0, log_unit + log(tail))


def _log_choose(n: int, k: int) -> float:
    return lgamma(n + 1) - lgamma(k + 1) - lgamma(n - k + 1)
