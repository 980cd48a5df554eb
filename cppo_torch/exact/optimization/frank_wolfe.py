"""Frank-Wolfe descent over a version space, with a backtracking line search."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cppo_torch.exact.interface import PolicyEvaluation, VersionSpace

MAX_DESCENT_STEPS = 60


def run_frank_wolfe(
    space: VersionSpace,
    solve_linearization: Callable[[np.ndarray, PolicyEvaluation], tuple[float, Callable[[float], Any]]],
    policy: np.ndarray,
    current: PolicyEvaluation,
    tolerance: float,
) -> PolicyEvaluation:
    """Minimize the value of `policy` until the predicted decrease is at most `tolerance`.

    `solve_linearization` returns the Frank-Wolfe gap and a feasible path, from the current model at 0 to the minimizer
    of the linearized value at 1.
    """
    step_size = 1.0
    for _ in range(MAX_DESCENT_STEPS):
        if current.value == -np.inf:
            break
        predicted_change, path = solve_linearization(policy, current)
        while step_size * predicted_change > tolerance:
            candidate = space.evaluate_policy(policy, path(step_size), current)
            decrease_ratio = (current.value - candidate.value) / (step_size * predicted_change)
            if decrease_ratio > 0.3:
                break
            step_size *= max(0.1, 0.5 / (1 - decrease_ratio))  # quadratic interpolation
        else:
            break
        current, step_size = candidate, min(1, step_size * (3 if decrease_ratio > 0.7 else 1.3))
    return current
