"""The base version space for finite state and action sets: transition counts and tabular policies."""

from abc import abstractmethod
from collections.abc import Iterable
from functools import reduce
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import softmax

from cppo_torch.exact.core import validation
from cppo_torch.exact.core.mdp import FiniteMDP, Kernel, SparseKernel
from cppo_torch.exact.interface import PolicyEvaluation, VersionSpace

MAX_ENUMERATED_POLICIES = 32
MIN_VISITATION = 1e-9  # gives unreachable states a nonzero gradient
PENALTY_WEIGHTS = (0, 0.1, 1)
NATURAL_STEP_TOTAL = 200.0


def compute_pair_indices(mdp: FiniteMDP, states: ArrayLike, actions: ArrayLike) -> np.ndarray:
    states = validation.validate_indices("states", states, mdp.states)
    return states * mdp.actions + validation.validate_indices("actions", actions, mdp.actions, states.shape)


def count_transitions(mdp: FiniteMDP, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike) -> SparseKernel:
    """Return the count of each distinct transition, sorted by row."""
    pairs = compute_pair_indices(mdp, states, actions)
    successors = validation.validate_indices("next_states", next_states, mdp.states, pairs.shape)
    positions, counts = np.unique(pairs * mdp.states + successors, return_counts=True)
    return SparseKernel(positions // mdp.states, positions % mdp.states, counts.astype(np.float64))


class DiscreteSpace(VersionSpace):
    """Policies are probabilities [s, a]. `data_fractions[s, a]` is each pair's fraction of the `n` transitions."""

    def __init__(self, mdp: FiniteMDP, pairs: np.ndarray, counts: np.ndarray | None = None) -> None:
        self.mdp = mdp
        self.pair_counts = np.bincount(pairs, counts, mdp.rewards.size).reshape(mdp.rewards.shape)
        self.n = int(self.pair_counts.sum())
        self.data_fractions = self.pair_counts / self.n

    @abstractmethod
    def _compute_coefficient(self, policy: np.ndarray, occupancy: np.ndarray, truth: Kernel) -> float:
        """Return the coverage coefficient, given the policy's normalized occupancy [s, a] in `truth`."""

    @property
    @abstractmethod
    def mass_limits(self) -> np.ndarray:
        """Each pair's maximum total variation distance from the MLE, [pairs]."""

    def build_kernel(self, model: Any) -> Kernel:
        """Return the kernel of a model in this space's internal parameterization."""
        return model

    def validate_model(self, model: Any) -> Kernel:
        """Return the kernel of a model in the public format."""
        if isinstance(model, SparseKernel):
            return model
        return validation.validate_distributions("model", model, (*self.mdp.rewards.shape, self.mdp.states))

    def to_dense(self, kernel: Kernel) -> np.ndarray:
        return kernel.to_dense(self.mdp.states, self.mdp.actions) if isinstance(kernel, SparseKernel) else kernel

    def export_model(self, model: Any) -> np.ndarray:
        return self.to_dense(self.build_kernel(model))

    @property
    def scale(self) -> float:
        return self.mdp.value_range or abs(self.mdp.min_value) or 1.0

    def distance(self, model: Any) -> float:
        return float(compute_mean_squared_l1(self.to_dense(self.validate_model(model)) - self.mle, self.data_fractions))

    def value(self, policy: ArrayLike, model: Any) -> float:
        return self.mdp.evaluate_policy(self.validate_model(model), self.validate_policy(policy)).value

    def compute_occupancy(self, policy: np.ndarray, kernel: Kernel) -> np.ndarray:
        return (1 - self.mdp.gamma) * self.mdp.evaluate_policy(kernel, policy).visitation.clip(min=0)[:, None] * policy

    def coverage(self, policy: ArrayLike, truth: Any = None) -> float:
        policy = self.validate_policy(policy)
        kernel = self.build_kernel(self.center) if truth is None else self.validate_model(truth)
        return self._compute_coefficient(policy, self.compute_occupancy(policy, kernel), kernel)

    def evaluate_policy(
        self, policy: np.ndarray, model: Any, warm_start: PolicyEvaluation | None = None
    ) -> PolicyEvaluation:
        result = self.mdp.evaluate_policy(self.build_kernel(model), policy, warm_start.detail if warm_start else None)
        visitation = result.visitation[:, None] + MIN_VISITATION
        gradient = visitation * (result.q - result.values[:, None])
        return PolicyEvaluation(model, result.value, gradient, np.maximum(np.abs(visitation), MIN_VISITATION), result)

    def compute_occupancy_weights(self, policy: np.ndarray, visitation: np.ndarray) -> np.ndarray:
        """Return the derivative of the value with respect to each pair's expected next value, [pairs]."""
        return self.mdp.gamma * (visitation[:, None] * policy).ravel()

    def validate_policy(self, policy: ArrayLike) -> np.ndarray:
        return validation.validate_distributions("policy", policy, self.mdp.rewards.shape)

    def project_policy(self, policy: np.ndarray) -> np.ndarray:
        shifted = policy - policy.max(1, keepdims=True)
        thresholds = (np.sort(shifted, axis=1)[:, ::-1].cumsum(1) - 1) / np.arange(1, policy.shape[1] + 1)
        return np.maximum(shifted - thresholds.max(1, keepdims=True), 0)

    def compute_usage(self, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return self.compute_occupancy(policy, self.build_kernel(self.center)), self.data_fractions

    def compute_optimal_policy(self, model: Any) -> np.ndarray:
        return self.mdp.compute_optimal_policy(self.validate_model(model))

    def mle_policy(self) -> np.ndarray:
        return self.mdp.compute_optimal_policy(self.build_kernel(self.center))

    def estimate_behavior_policy(self) -> np.ndarray:
        """Return the empirical action frequencies, which are uniform in states without data."""
        counts = self.pair_counts + (self.pair_counts.sum(1, keepdims=True) == 0)
        return counts / counts.sum(1, keepdims=True)

    def get_initial_policies(self) -> list[np.ndarray]:
        """Return the behavior policy, and all deterministic policies if they are few, or else penalized plans."""
        mdp, behavior_policy = self.mdp, self.estimate_behavior_policy()
        if mdp.actions**mdp.states <= MAX_ENUMERATED_POLICIES:
            choices = product(range(mdp.actions), repeat=mdp.states)
            return [behavior_policy, *(np.eye(mdp.actions)[list(choice)] for choice in choices)]
        penalties = mdp.gamma * mdp.value_range * self.mass_limits.reshape(behavior_policy.shape)
        return [
            behavior_policy,
            *(
                mdp.compute_optimal_policy(self.build_kernel(self.center), mdp.rewards - weight * penalties)
                for weight in PENALTY_WEIGHTS
            ),
        ]

    def run_natural_gradient(self, models: Iterable[Any], steps: int) -> np.ndarray:
        """For a softmax policy the natural gradient is the advantage, so the steps accumulate in the logits."""
        logits = np.zeros(self.mdp.rewards.shape)
        step_size = NATURAL_STEP_TOTAL / (steps * self.scale * (1 - self.mdp.gamma))
        for model in models:
            result = self.mdp.evaluate_policy(self.build_kernel(model), softmax(logits, axis=1))
            logits += step_size * (result.q - result.values[:, None])
        return softmax(logits, axis=1)


def compute_row_products(distributions: Iterable[np.ndarray]) -> np.ndarray:
    """Return the joint distribution of independent variables in C order, for each row of `distributions`."""
    return reduce(lambda left, right: (left[:, :, None] * right[:, None]).reshape(len(left), -1), distributions)


def compute_mean_squared_l1(differences: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the weighted mean of squared L1 norms, for `differences` [..., s, a, s'] and `weights` [s, a]."""
    return (weights * np.abs(differences).sum(-1) ** 2).sum((-2, -1))
