"""Confidence radii for categorical distributions estimated from counts."""

import numpy as np
from scipy.special import gammaln, softmax

from cppo_torch.exact.core.mdp import SparseKernel

CALIBRATION_MARGIN = 1.5
CONCENTRATIONS = np.geomspace(1e-8, 1e3, 500)


def compute_weissman_deviation(rows: int, outcome_count: int, delta: float) -> float:
    """Return a bound on `count * L1**2` for all `rows` at once, with probability `1 - delta` (Weissman et al.)."""
    return float(2 * (outcome_count * np.log(2) + np.log(rows / delta)))


def compute_weissman_radius(counts: SparseKernel, outcome_count: int, delta: float) -> float:
    rows = len(np.unique(counts.rows))
    return rows * compute_weissman_deviation(rows, outcome_count, delta) / float(counts.mass.sum())


def compute_calibrated_radius(counts: SparseKernel, delta: float) -> float:
    """Return `CALIBRATION_MARGIN` times the posterior `1 - delta` quantile of the true kernel's distance to the MLE.

    A bootstrap treats a row with one sample as deterministic. Here each row is a Dirichlet process, whose shared
    concentration is inferred from the number of distinct outcomes. The confidence level is empirical, not proven. The
    margin covers rows that the prior fits badly.
    """
    rng = np.random.default_rng(0)
    _, starts, rows = np.unique(counts.rows, return_index=True, return_inverse=True)
    totals = np.add.reduceat(counts.mass, starts)
    estimate = counts.mass / totals[rows]
    sample_count = int(np.clip(10 / delta, 200, 2000))
    distances = np.empty(sample_count)
    for index, concentration in enumerate(
        rng.choice(CONCENTRATIONS, sample_count, p=_compute_concentration_posterior(totals, rows))
    ):
        observed_mass, unobserved_mass = rng.standard_gamma(counts.mass), rng.standard_gamma(concentration, len(totals))
        norms = np.add.reduceat(observed_mass, starts) + unobserved_mass
        l1 = np.add.reduceat(np.abs(observed_mass / norms[rows] - estimate), starts) + unobserved_mass / norms
        distances[index] = totals @ l1**2
    return min(4.0, CALIBRATION_MARGIN * float(np.quantile(distances, 1 - delta, method="higher") / totals.sum()))


def _compute_concentration_posterior(totals: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the posterior over `CONCENTRATIONS`, from Ewens's sampling formula and a flat prior."""
    sizes, repeats = np.unique(totals, return_counts=True)
    grid = CONCENTRATIONS[:, None]
    return softmax((len(rows) + 1) * np.log(CONCENTRATIONS) + (gammaln(grid) - gammaln(grid + sizes)) @ repeats)
