"""The count-weighted squared L1 ball around a table of distributions, and linear minimization over it.

Moving mass m within a row changes it by 2m in L1, so the ball is `sum(data_fractions * moved_mass**2) <= xi / 4`. An
optimal row removes mass from its entries in order of decreasing cost, and adds it all to its minimum-cost entry.
"""

from typing import NamedTuple

import numpy as np

from cppo_torch.exact.core.mdp import SparseKernel

MAX_ROOT_STEPS = 200


class SortedEntries(NamedTuple):
    """Each row's entries, in the order in which they lose mass."""

    rows: np.ndarray
    columns: np.ndarray
    mass: np.ndarray
    preceding_mass: np.ndarray  # the mass of the row's earlier entries
    gain: np.ndarray  # the decrease in cost for each unit of mass removed

    def compute_removed_mass(self, limits: np.ndarray) -> np.ndarray:
        """Return the mass removed from each entry when its row moves a total of `limits[entry]`."""
        return (limits - self.preceding_mass).clip(0, self.mass)

    def remove_mass(self, moved_mass: np.ndarray) -> SparseKernel:
        """Return the kernel after each row loses `moved_mass[row]`."""
        return SparseKernel(self.rows, self.columns, self.mass - self.compute_removed_mass(moved_mass[self.rows]))

    def move_mass(self, moved_mass: np.ndarray, targets: np.ndarray | int) -> SparseKernel:
        """Return the kernel after each row moves `moved_mass[row]` to the column `targets[row]`."""
        rows, columns, mass = self.remove_mass(moved_mass)
        return SparseKernel(
            np.concatenate([rows, np.arange(len(moved_mass))]),
            np.concatenate([columns, np.full(len(moved_mass), targets)]),
            np.concatenate([mass, moved_mass]),
        )

    def compute_decrease(self, moved_mass: np.ndarray) -> np.ndarray:
        return np.bincount(self.rows, self.gain * self.compute_removed_mass(moved_mass[self.rows]), len(moved_mass))


def sort_entries(center: SparseKernel, gains: np.ndarray) -> SortedEntries:
    """Sort each row's entries by decreasing gain. `center` must be sorted by row, and each row must sum to 1."""
    rows = center.rows
    order = np.argsort(rows - gains / (3 * np.abs(gains).max() or 1), kind="stable")
    mass = center.mass[order]
    # Subtracting 1 at each new row keeps the running sum, and so its rounding error, small.
    steps = np.zeros(len(mass))
    steps[1:] = mass[:-1] - (rows[1:] != rows[:-1])
    return SortedEntries(rows, center.columns[order], mass, steps.cumsum(), gains[order])


class L1Ball:
    """Rows without data are unconstrained, unless they are `fixed`."""

    def __init__(
        self, center: SparseKernel, data_fractions: np.ndarray, xi: float, fixed: np.ndarray | None = None
    ) -> None:
        self.center, self.data_fractions, self.budget = center, data_fractions, xi / 4
        visited = data_fractions > 0
        self.unconstrained = (~visited if fixed is None else ~visited & ~fixed).astype(np.float64)
        self.inverse_fractions = visited / np.where(visited, data_fractions, 1)
        # The maximum mass of each row if it uses the whole budget. These limits define the rectangular hull.
        self.mass_limits = np.minimum(1, np.sqrt(self.budget * self.inverse_fractions)) + self.unconstrained

    def compute_best_response(self, entries: SortedEntries, weights: np.ndarray, multiplier: float) -> np.ndarray:
        """Return the moved mass m in the hull that maximizes `weights @ decrease - multiplier * fractions @ m**2`."""
        limits = (weights * self.inverse_fractions / (2 * multiplier))[entries.rows] * entries.gain
        moved_mass = np.bincount(entries.rows, entries.compute_removed_mass(limits), len(weights))
        return np.minimum(moved_mass + self.unconstrained, self.mass_limits)

    def solve_linear_subproblem(self, entries: SortedEntries, weights: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the moved mass in the ball that maximizes `weights @ decrease`, and the Lagrange multiplier.

        At multiplier `1 / 2t` each row either moves `t * slope` for one of its entries or is at a breakpoint between
        two. The constraint is therefore piecewise `a t^2 + b`, and solving the current piece converges in a few steps.
        """
        rows, size = entries.rows, len(weights)
        slopes = np.maximum((weights * self.inverse_fractions)[rows] * entries.gain, 0)
        max_slope = slopes.max()
        if max_slope == 0 or self.budget == 0:
            return self.unconstrained.copy(), 0.0
        slopes /= max_slope
        slopes *= slopes > 1e-100  # their squares would underflow
        moved_mass = np.bincount(rows, entries.mass * (slopes > 0), size)
        if self.data_fractions @ moved_mass**2 <= self.budget:
            return np.minimum(moved_mass + self.unconstrained, 1), 0.0
        curvatures = self.data_fractions[rows] * slopes**2
        t = low = (self.budget / (curvatures @ (entries.preceding_mass < 1e-12) or curvatures.sum())) ** 0.5
        low, high = low / 2, np.inf
        for _ in range(MAX_ROOT_STEPS):
            removed_mass = entries.compute_removed_mass(t * slopes)
            moved_mass = np.bincount(rows, removed_mass, size)
            used_budget = self.data_fractions @ moved_mass**2
            if abs(used_budget - self.budget) <= 1e-11 * self.budget or high - low <= 1e-14 * low:
                break
            low, high = (t, high) if used_budget < self.budget else (low, t)
            curvature = curvatures @ ((removed_mass > 0) & (removed_mass < entries.mass))
            t = max(t * t + (self.budget - used_budget) / curvature, 0) ** 0.5 if curvature else 0
            if not low < t < high:
                t = (low * high) ** 0.5 if high < np.inf else 8 * low
        if used_budget > self.budget:
            moved_mass *= (self.budget / used_budget) ** 0.5
        return np.minimum(moved_mass + self.unconstrained, 1), float(max_slope / (2 * t))

    def bound_moved_mass(self, weights: np.ndarray) -> np.ndarray:
        """Return an upper bound on `weights @ moved_mass` over the ball, for non-negative `weights` [..., rows]."""
        by_cauchy_schwarz = np.sqrt(self.budget * (weights**2 @ self.inverse_fractions)) + weights @ self.unconstrained
        return np.minimum(by_cauchy_schwarz, weights @ self.mass_limits)


def estimate_kernel(counts: SparseKernel, default_columns: np.ndarray) -> SparseKernel:
    """Return the MLE from sorted `counts`. A row without counts has all its mass on `default_columns[row]`."""
    totals = np.bincount(counts.rows, counts.mass, len(default_columns))
    empty = np.flatnonzero(totals == 0)
    rows = np.concatenate([counts.rows, empty])
    columns = np.concatenate([counts.columns, default_columns[empty]])
    mass = np.concatenate([counts.mass / totals[counts.rows], np.ones(len(empty))])
    order = np.argsort(rows, kind="stable")
    return SparseKernel(rows[order], columns[order], mass[order])
