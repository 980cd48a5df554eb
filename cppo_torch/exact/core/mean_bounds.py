"""Lower confidence bounds on the means of variables that are bounded below."""

import numpy as np
from scipy.special import logsumexp

BET_FRACTIONS = np.geomspace(1, 1 / 1024, 6)
BISECTION_STEPS = 20


def compute_mean_lower_bounds(
    groups: np.ndarray, values: np.ndarray, group_count: int, minimum: float, delta: float
) -> np.ndarray:
    """Return a lower bound [group_count] on each group's mean, each valid with probability `1 - delta`.

    `groups` and `values` have shape [n], and no value of the distributions is below `minimum`. If `x = value - minimum`
    has mean at most m, then `prod(1 - f + f x / m)` is a non-negative supermartingale for each f in `BET_FRACTIONS`,
    and so is their average. By Ville's inequality it reaches `1 / delta` with probability at most `delta`, even if the
    sample count depends on the data. It decreases in m, so bisection finds the largest rejected m.
    """
    distinct, counts = np.unique(groups + 1j * (values - minimum), return_counts=True)
    groups, excess = distinct.real.astype(np.int64), distinct.imag
    low = np.zeros(group_count)
    high = np.bincount(groups, counts * excess, group_count) / np.bincount(groups, counts, group_count).clip(min=1)
    for _ in range(BISECTION_STEPS):
        midpoint = (low + high) / 2
        relative_gains = excess / np.where(midpoint > 0, midpoint, 1)[groups] - 1
        with np.errstate(divide="ignore"):
            log_products = [
                np.bincount(groups, counts * np.log1p(fraction * relative_gains), group_count)
                for fraction in BET_FRACTIONS
            ]
        rejected = logsumexp(log_products, axis=0) >= np.log(len(BET_FRACTIONS) / delta)
        low, high = np.where(rejected, midpoint, low), np.where(rejected, high, midpoint)
    return minimum + low
