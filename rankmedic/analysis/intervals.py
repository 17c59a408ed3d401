"""Computes the confidence interval of a share."""

from math import sqrt

_Z = 1.959963984540054  # The normal distribution's 97.5th percentile.


def wilson(successes: float, trials: float) -> tuple[float, float]:
    """Returns the 95% Wilson score interval, which stays honest for few trials and for shares of 0 or 1."""
    if trials == 0:
        return 0.0, 1.0
    centre = successes + _Z**2 / 2
    spread = _Z * sqrt(successes * (trials - successes) / trials + _Z**2 / 4)
    scale = trials + _Z**2
    # Rounding would leave the ends a hair away from 0 and 1.
    low = 0.0 if successes == 0 else (centre - spread) / scale
    high = 1.0 if successes == trials else (centre + spread) / scale
    return low, high
