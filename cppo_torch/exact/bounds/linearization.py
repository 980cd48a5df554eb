"""Bounds on the difference between a policy's value and its linearization around one kernel.

With G the inverse of `I - gamma P_policy` at that kernel, another kernel's values are `V' = V + gamma G (change @ V')`.
A pair that moves mass m changes its expectation of V' by at most m times the span of V'.
"""

from collections.abc import Callable

import numpy as np

from cppo_torch.exact.core.mdp import FiniteMDP

# For weights [..., pairs]: a bound on `|weights @ (change @ v)|` over the version space, for v of span 1.
DeviationBound = Callable[[np.ndarray], np.ndarray]


class Linearization:
    def __init__(self, mdp: FiniteMDP, kernel: np.ndarray, policy: np.ndarray) -> None:
        self.mdp, self.policy = mdp, policy
        self.inverse = np.linalg.inv(np.eye(mdp.states) - mdp.gamma * mdp.build_transition_matrix(kernel, policy))
        self.values = self.inverse @ (policy * mdp.rewards).sum(1)
        self.value = float(mdp.initial @ self.values)
        self.span = float(np.ptp(self.values))
        self.occupancy_weights = self._compute_pair_weights(mdp.initial @ self.inverse)

    def _compute_pair_weights(self, visitation: np.ndarray) -> np.ndarray:
        return self.mdp.gamma * (visitation[..., None] * self.policy).reshape(*visitation.shape[:-1], -1)

    def compute_lower_bound(
        self, bound_deviation: DeviationBound, min_change: float, changes: np.ndarray | None = None
    ) -> float:
        """Return a lower bound on the value, given `min_change <= occupancy_weights @ (change @ V)`.

        `changes`, if given, bounds `|change @ V|` for each pair more tightly than `bound_deviation` does.
        """
        # Subtracting one row from all leaves spans unchanged, and removes the horizon if the chain mixes.
        centered_weights = self._compute_pair_weights(self.inverse - np.median(self.inverse, axis=0))
        contraction = 2 * float(bound_deviation(centered_weights).max())
        span = max(self.mdp.value_range, self.span)  # of V'
        error_span = min(contraction * span, span + self.span)  # the span of V' - V
        if contraction < 1:
            direct_bound = np.inf if changes is None else 2 * float((np.abs(centered_weights) @ changes).max())
            error_span = min(error_span, min(direct_bound, contraction * self.span) / (1 - contraction))
        max_deviation = float(bound_deviation(self.occupancy_weights))
        return self.value + max(
            min_change - max_deviation * error_span, -max_deviation * min(span, self.span + error_span)
        )
