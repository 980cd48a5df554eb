"""Optimization over a low-dimensional polytope."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import linprog, minimize

FEASIBILITY_TOLERANCE = 1e-10


class Polytope:
    """The points with `normals @ point <= limits`."""

    def __init__(self, normals: np.ndarray, limits: np.ndarray) -> None:
        self.normals, self.limits = normals, limits

    def add_constraint(self, normal: np.ndarray, limit: float) -> None:
        self.normals, self.limits = np.vstack([self.normals, normal]), np.append(self.limits, limit)

    def compute_feasible_fraction(self, start: np.ndarray, step: np.ndarray) -> float:
        """Return the largest `t <= 1` for which `start + t * step` is feasible, given a feasible `start`."""
        rates, slack = self.normals @ step, np.maximum(self.limits - self.normals @ start, 0) + FEASIBILITY_TOLERANCE
        return float(np.min(slack[rates > slack] / rates[rates > slack], initial=1))

    def minimize_linear(self, costs: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[float, np.ndarray | None]:
        """Return a lower bound on `costs @ point` within a box and the minimizer, or `(inf, None)` if infeasible.

        The bound is recomputed from the dual solution, so it holds whatever the LP solver's tolerances are.
        """
        result = linprog(costs, self.normals, self.limits, bounds=np.column_stack([low, high]))
        if result.status == 2:
            return np.inf, None
        multipliers = np.maximum(-result.ineqlin.marginals, 0) if result.success else np.zeros(len(self.limits))
        reduced = costs + multipliers @ self.normals
        return float(np.minimum(reduced * low, reduced * high).sum() - multipliers @ self.limits), result.x

    def find_chebyshev_center(self) -> np.ndarray | None:
        """Return the Chebyshev center, given unit normals, or None if the polytope is empty."""
        size = self.normals.shape[1]
        augmented_normals = np.column_stack([self.normals, np.ones(len(self.limits))])
        result = linprog(-np.eye(size + 1)[-1], augmented_normals, self.limits, bounds=[(None, None)] * size + [(0, 1)])
        return result.x[:-1] if result.success else None

    def minimize_smooth(
        self,
        objective: Callable[[np.ndarray], tuple[float, np.ndarray]],
        start: np.ndarray,
        tolerance: float,
        constraints: Sequence[dict] = (),
    ) -> np.ndarray:
        """Return a local minimizer, feasible up to rounding, of `objective`, which returns a value and a gradient."""
        linear_constraints = {
            "type": "ineq",
            "fun": lambda x: self.limits - self.normals @ x,
            "jac": lambda x: -self.normals,
        }
        options = {"ftol": tolerance, "maxiter": 60}
        solution = minimize(
            objective, start, jac=True, method="SLSQP", constraints=[linear_constraints, *constraints], options=options
        ).x
        return solution if np.isfinite(solution).all() else start
