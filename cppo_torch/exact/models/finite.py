"""Finite model classes: a list of kernels, and low-rank models whose two factors each come from a list."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cppo_torch.errors import InputError
from cppo_torch.exact.core import validation
from cppo_torch.exact.core.coverage import ZERO_THRESHOLD, compute_feature_condition
from cppo_torch.exact.core.mdp import FiniteMDP, Kernel, SparseKernel
from cppo_torch.exact.interface import ModelClass, PolicyEvaluation
from cppo_torch.exact.models.discrete import DiscreteSpace, compute_mean_squared_l1, count_transitions

INITIAL_POLICY_COUNT = 16


class Finite(ModelClass):
    """The true kernel is one of `kernels[k, s, a, s']`."""

    def __init__(self, rewards: ArrayLike, gamma: float, initial: ArrayLike, kernels: ArrayLike) -> None:
        self.mdp = mdp = FiniteMDP(rewards, gamma, initial)
        validation.check_dense_size(mdp.states, mdp.actions, validation.get_length("kernels", kernels))
        self.kernels = validation.validate_distributions(
            "kernels", kernels, (None, mdp.states, mdp.actions, mdp.states)
        )

    def _fit(self, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike) -> FiniteSpace:
        return FiniteSpace(self.mdp, count_transitions(self.mdp, states, actions, next_states), self.kernels)


class FiniteSpace(DiscreteSpace):
    """A model is its index in `kernels`. The worst case is found by enumeration, so the bracket has zero width."""

    def __init__(self, mdp: FiniteMDP, counts: SparseKernel, kernels: np.ndarray) -> None:
        super().__init__(mdp, counts.rows, counts.mass)
        self.kernels = kernels
        with np.errstate(divide="ignore"):
            log_probabilities = np.log(
                kernels[:, counts.rows // mdp.actions, counts.rows % mdp.actions, counts.columns]
            )
        self.log_likelihoods = (log_probabilities * counts.mass).sum(1)
        self.center = int(self.log_likelihoods.argmax())
        if self.log_likelihoods[self.center] == -np.inf:
            entry = int(log_probabilities[np.isinf(log_probabilities).sum(1).argmin()].argmin())
            raise InputError(
                f"every kernel has likelihood 0; the closest excludes {counts.describe_entry(entry, mdp.actions)}"
            )
        self.distances = compute_mean_squared_l1(kernels - kernels[self.center], self.data_fractions)

    @cached_property
    def members(self) -> np.ndarray:
        """The indices of the kernels in the version space."""
        return np.flatnonzero(self.distances <= self.xi)

    @property
    def mass_limits(self) -> np.ndarray:
        return np.abs(self.kernels[self.members] - self.mle).sum(-1).max(0).ravel() / 2

    def build_kernel(self, model: int) -> np.ndarray:
        return self.kernels[model]

    def compute_textbook_radius(self, delta: float) -> float:
        """Markov's inequality on root likelihood ratios, a union bound, and `L1**2 <= -8 ln(Hellinger affinity)`."""
        return float(8 * np.log(len(self.kernels) / delta) / self.n)

    def compute_calibrated_radius(self, delta: float) -> float:
        """Return the smallest radius that contains every kernel accepted by a likelihood ratio test at `delta`."""
        accepted = self.log_likelihoods >= self.log_likelihoods.max() - np.log(len(self.kernels) / delta)
        return float(self.distances[accepted].max())

    def get_radius_caveat(self, name: str) -> str | None:
        return None  # both radii follow from Markov's inequality

    def _compute_coefficient(self, policy: np.ndarray, occupancy: np.ndarray, truth: Kernel) -> float:
        """Return the maximum, over kernels, of the squared error under the policy divided by that under the data."""
        differences = self.kernels - self.to_dense(truth)
        target, data = (
            compute_mean_squared_l1(differences, occupancy),
            compute_mean_squared_l1(differences, self.data_fractions),
        )
        covered = data > ZERO_THRESHOLD**2
        if (target[~covered] > ZERO_THRESHOLD).any():
            return np.inf
        ratios: np.ndarray = target[covered] / data[covered]
        return float(ratios.max(initial=0))

    def get_initial_policies(self) -> list[np.ndarray]:
        most_likely = self.members[np.argsort(-self.log_likelihoods[self.members])[:INITIAL_POLICY_COUNT]]
        return [
            *super().get_initial_policies(),
            *(self.mdp.compute_optimal_policy(self.kernels[member]) for member in most_likely),
        ]

    def _evaluate_members(self, policy: np.ndarray) -> np.ndarray:
        mdp = self.mdp
        systems = np.eye(mdp.states) - mdp.gamma * mdp.build_transition_matrix(self.kernels[self.members], policy)
        return np.linalg.solve(systems, (policy * mdp.rewards).sum(1)) @ mdp.initial

    def minimize_value(self, policy: np.ndarray, start: PolicyEvaluation, tolerance: float) -> PolicyEvaluation:
        return self.evaluate_policy(policy, int(self.members[self._evaluate_members(policy).argmin()]))

    def compute_lower_bound(self, policy: np.ndarray, worst: PolicyEvaluation, tolerance: float) -> float:
        return float(self._evaluate_members(policy).min())


class LowRank(ModelClass):
    """The kernel is `phi[s, a] @ mu[s']` for one of `phis[i, s, a, d]` and one of `mus[j, s', d]`.

    The class contains each combination that is a valid kernel; `pairs` lists their (i, j).
    """

    def __init__(self, rewards: ArrayLike, gamma: float, initial: ArrayLike, phis: ArrayLike, mus: ArrayLike) -> None:
        self.mdp = mdp = FiniteMDP(rewards, gamma, initial)
        validation.check_dense_size(
            mdp.states, mdp.actions, validation.get_length("phis", phis) * validation.get_length("mus", mus)
        )
        self.phis = validation.validate_floats("phis", phis, (None, mdp.states, mdp.actions, None))
        self.mus = validation.validate_floats("mus", mus, (None, mdp.states, self.phis.shape[-1]))
        products = np.einsum("isad,jtd->ijsat", self.phis, self.mus, optimize=True)
        errors = np.maximum(np.abs(products.sum(-1) - 1), -products.min(-1)).max((-2, -1))
        valid = errors <= validation.PROBABILITY_TOLERANCE / 2
        if not valid.any():
            i, j = np.unravel_index(errors.argmin(), errors.shape)
            raise InputError(
                f"no phi and mu give a valid kernel; the closest, phis[{i}] and mus[{j}], has error {errors[i, j]:g}"
            )
        self.pairs = np.argwhere(valid)
        self.kernels = validation.validate_distributions("kernels", products[valid], (None,) * 4)

    @classmethod
    def block(
        cls,
        rewards: ArrayLike,
        gamma: float,
        initial: ArrayLike,
        decoders: ArrayLike,
        latent_kernels: ArrayLike,
        emissions: ArrayLike,
    ) -> LowRank:
        """A block MDP: each state is an observation of one latent state.

        The candidates are `decoders[i, s]`, a state's latent state; `latent_kernels[j, z, a, z']`; and
        `emissions[k, z, s]`, the emission distribution. Candidate `phis[i * len(latent_kernels) + j]` joins i and j.
        """
        mdp = FiniteMDP(rewards, gamma, initial)
        emissions = validation.validate_distributions("emissions", emissions, (None, None, mdp.states))
        latent_count = emissions.shape[1]
        decoders = validation.validate_indices("decoders", decoders, latent_count, (None, mdp.states))
        transitions = validation.validate_distributions(
            "latent_kernels", latent_kernels, (None, latent_count, mdp.actions, latent_count)
        )
        validation.check_dense_size(mdp.states, mdp.actions, len(decoders) * len(transitions) * len(emissions))
        phis = np.concatenate([transitions[:, decoder] for decoder in decoders])
        return cls(rewards, gamma, initial, phis, emissions.transpose(0, 2, 1))

    def _fit(self, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike) -> LowRankSpace:
        return LowRankSpace(self, count_transitions(self.mdp, states, actions, next_states))


class LowRankSpace(FiniteSpace):
    def __init__(self, model_class: LowRank, counts: SparseKernel) -> None:
        super().__init__(model_class.mdp, counts, model_class.kernels)
        self.model_class = model_class

    def _compute_coefficient(self, policy: np.ndarray, occupancy: np.ndarray, truth: Any) -> float:
        """Return the relative condition number of the true model's `phi`."""
        errors = np.abs(self.kernels - self.to_dense(truth)).max((1, 2, 3))
        if errors.min() > validation.PROBABILITY_TOLERANCE:
            raise InputError(f"truth is not in the class: it differs from the closest kernel by {errors.min():g}")
        phi = self.model_class.phis[self.model_class.pairs[errors.argmin(), 0]]
        return compute_feature_condition(phi, occupancy, self.data_fractions)
