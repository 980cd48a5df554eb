"""Jin et al.'s linear MDPs, whose version space constrains value predictions instead of the likelihood."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cppo_torch.errors import InputError
from cppo_torch.exact.bounds.linearization import Linearization
from cppo_torch.exact.core import validation
from cppo_torch.exact.core.coverage import compute_feature_condition, compute_orthonormal_basis
from cppo_torch.exact.core.mdp import FiniteMDP, Kernel, SparseKernel
from cppo_torch.exact.interface import ModelClass, PolicyEvaluation
from cppo_torch.exact.models.discrete import DiscreteSpace, count_transitions

RIDGE = 1.0
MAX_FEATURES = 2048
MAX_DESCENT_STEPS = 20


class JinLinear(ModelClass):
    """The kernel is `phi[s, a] @ mu[s']`, with `mu` unrestricted."""

    def __init__(self, rewards: ArrayLike, gamma: float, initial: ArrayLike, phi: ArrayLike) -> None:
        self.mdp = mdp = FiniteMDP(rewards, gamma, initial)
        validation.check_dense_size(mdp.states, mdp.actions)
        self.phi = validation.validate_floats("phi", phi, (mdp.states, mdp.actions, None))
        validation.check_limit("features", self.phi.shape[-1], MAX_FEATURES)
        self.basis = compute_orthonormal_basis(self.phi.reshape(mdp.rewards.size, -1))
        if np.abs(self.basis @ self.basis.sum(0) - 1).max() > validation.PROBABILITY_TOLERANCE:
            raise InputError("no mu makes every row sum to 1: some combination of phi must be 1 at every pair")

    def _fit(self, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike) -> JinSpace:
        return JinSpace(self.mdp, count_transitions(self.mdp, states, actions, next_states), self.basis)


class JinSpace(DiscreteSpace):
    """The models whose value predictions are near those of ridge regression.

    For each v of span 1, the squares of `(model - ridge) @ v`, summed over the data plus `RIDGE` times their mean over
    all pairs, are at most `n * xi`. Policies are unrestricted, so their averages of linear Q-functions can give any
    such v.

    Ridge regression can give negative entries, so models may have them too. Such a model is feasible for a policy only
    if the span of its values is at most the value range, as in every valid kernel, or the span in the ridge model.
    """

    def __init__(self, mdp: FiniteMDP, counts: SparseKernel, basis: np.ndarray) -> None:
        super().__init__(mdp, counts.rows, counts.mass)
        self.weights = self.pair_counts.ravel() + RIDGE / len(basis)
        eigenvalues, eigenvectors = np.linalg.eigh((basis.T * self.weights) @ basis)
        self.phi = basis @ eigenvectors / np.sqrt(eigenvalues)  # orthonormal under `weights`
        successor_counts = counts.to_dense(mdp.states, mdp.actions).reshape(len(basis), -1)
        targets = successor_counts + RIDGE / len(basis) * successor_counts.sum(0) / self.n  # keeps row sums at 1
        self.center = (self.phi @ (self.phi.T @ targets)).reshape(*mdp.rewards.shape, -1)

    @property
    def mass_limits(self) -> np.ndarray:
        return np.sqrt(self.n * self.xi) * np.linalg.norm(self.phi, axis=1)

    def validate_model(self, model: Any) -> Kernel:
        return validation.validate_floats("model", self.to_dense(model), self.center.shape)

    def compute_textbook_radius(self, delta: float) -> float:
        """Hsu, Kakade and Zhang's tail bound for each corner of the cube of value functions, plus the ridge's bias."""
        size, tail = self.phi.shape[1], self.mdp.states * np.log(2) + np.log(1 / delta)
        return float((np.sqrt(size + 2 * np.sqrt(size * tail) + 2 * tail) / 2 + np.sqrt(RIDGE)) ** 2 / self.n)

    def distance(self, model: Any) -> float:
        """Return an upper bound on the maximum error over v. It is exact for a rank-one change."""
        change = self.phi.T @ (
            self.weights[:, None] * (self.validate_model(model) - self.center).reshape(len(self.phi), -1)
        )
        by_column, by_spectrum = np.linalg.norm(change, axis=0).sum(), np.linalg.norm(change, 2) * self.mdp.states**0.5
        return float(min(by_column, by_spectrum) ** 2 / (4 * self.n))

    def _compute_coefficient(self, policy: np.ndarray, occupancy: np.ndarray, truth: Kernel) -> float:
        return compute_feature_condition(self.phi, occupancy, self.data_fractions)

    def _bound_deviation(self, weights: np.ndarray) -> np.ndarray:
        return np.sqrt(self.n * self.xi) * np.linalg.norm(weights @ self.phi, axis=-1)

    def minimize_value(self, policy: np.ndarray, start: PolicyEvaluation, tolerance: float) -> PolicyEvaluation:
        """Move mass from the highest-value state to the lowest, along the policy's expected features.

        `start` is unused, because the feasibility of a signed model depends on the policy.
        """
        linearization = Linearization(self.mdp, self.center, policy)
        best = self.evaluate_policy(policy, self.center)
        for _ in range(MAX_DESCENT_STEPS):
            direction = self.compute_occupancy_weights(policy, best.detail.visitation) @ self.phi
            errors = self.phi @ direction * np.sqrt(self.n * self.xi) / (np.linalg.norm(direction) or 1)
            candidate = self.evaluate_policy(
                policy, self._build_rank_one_model(linearization, errors.reshape(policy.shape))
            )
            if not candidate.value < best.value - tolerance:
                break
            best = candidate
        return best

    def _build_rank_one_model(self, linearization: Linearization, errors: np.ndarray) -> np.ndarray:
        """Return the rank-one perturbation that lowers expected next values by the largest multiple of `errors`."""
        losses = self.mdp.gamma * linearization.inverse @ (linearization.policy * errors).sum(1)
        max_span = max(self.mdp.value_range, linearization.span)
        low, high = 0.0, max_span
        for _ in range(40):
            midpoint = (low + high) / 2
            low, high = (
                (midpoint, high)
                if midpoint <= np.ptp(linearization.values - midpoint * losses) <= max_span
                else (low, midpoint)
            )
        values, model = linearization.values - low * losses, self.center.copy()
        moved_mass = errors * low / (np.ptp(values) or 1)
        model[..., values.argmax()] -= moved_mass
        model[..., values.argmin()] += moved_mass
        return model

    def compute_lower_bound(self, policy: np.ndarray, worst: PolicyEvaluation, tolerance: float) -> float:
        return Linearization(self.mdp, self.center, policy).compute_lower_bound(self._bound_deviation, -np.inf)
