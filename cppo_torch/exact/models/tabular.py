"""The class of all kernels."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from cppo_torch.errors import InputError
from cppo_torch.exact.bounds.lagrangian import (
    MAX_BRANCHING_STATES,
    MAX_MIN_VALUE_STATES,
    HaltingBound,
    VisitationBound,
    bound_min_value,
)
from cppo_torch.exact.bounds.rectangular import compute_hull_values, compute_robust_policy, sort_entries_by_value
from cppo_torch.exact.core import confidence_radii, validation
from cppo_torch.exact.core.coverage import compute_density_ratio
from cppo_torch.exact.core.mdp import FiniteMDP, Kernel, SparseKernel
from cppo_torch.exact.interface import ModelClass, PolicyEvaluation
from cppo_torch.exact.models.discrete import DiscreteSpace, count_transitions
from cppo_torch.exact.optimization.frank_wolfe import run_frank_wolfe
from cppo_torch.exact.optimization.l1_ball import L1Ball, estimate_kernel

MAX_STATES = 20_000
MAX_PAIRS = 200_000
TARGET_STATE_COUNT = 4
PRIOR_ATOMS = 24


def check_size(states: int, actions: int) -> None:
    validation.check_limit("states", states, MAX_STATES)
    validation.check_limit("state-action pairs", states * actions, MAX_PAIRS)


class Tabular(ModelClass):
    """Any kernel. The states in `terminal` are known to be absorbing, with reward 0."""

    def __init__(self, rewards: ArrayLike, gamma: float, initial: ArrayLike, terminal: ArrayLike = ()) -> None:
        self.mdp = FiniteMDP(rewards, gamma, initial)
        check_size(self.mdp.states, self.mdp.actions)
        self.terminal = np.zeros(self.mdp.states, dtype=bool)
        if np.asarray(terminal).dtype == bool:
            self.terminal = validation.validate_indices("terminal", terminal, 2, (self.mdp.states,)).astype(bool)
        elif np.size(terminal):
            self.terminal[validation.validate_indices("terminal", terminal, self.mdp.states)] = True
        self.mdp.rewards[self.terminal] = 0

    def _fit(self, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike) -> TabularSpace:
        counts = count_transitions(self.mdp, states, actions, next_states)
        if self.terminal[counts.rows // self.mdp.actions].any():
            state_indices = np.asarray(states).astype(int)
            row = int(self.terminal[state_indices].argmax())
            raise InputError(f"states[{row}] is {state_indices[row]}, which is terminal; no transition can start there")
        return TabularSpace(self.mdp, counts, self.terminal)


class PerturbedKernel(NamedTuple):
    """A kernel, and the mass that each pair has moved relative to the MLE."""

    kernel: SparseKernel
    moved_mass: np.ndarray


class TabularSpace(DiscreteSpace):
    """A state-action pair without data is unconstrained, and is a self-loop in the MLE."""

    def __init__(self, mdp: FiniteMDP, counts: SparseKernel, terminal: np.ndarray) -> None:
        super().__init__(mdp, counts.rows, counts.mass)
        self.counts = counts
        self.fixed = np.repeat(terminal, mdp.actions)
        self.estimate = estimate_kernel(counts, np.repeat(np.arange(mdp.states), mdp.actions))
        self.center = PerturbedKernel(self.estimate, np.zeros(mdp.rewards.size))

    @cached_property
    def ball(self) -> L1Ball:
        return L1Ball(self.estimate, self.data_fractions.ravel(), self.xi, self.fixed)

    @property
    def mass_limits(self) -> np.ndarray:
        return self.ball.mass_limits

    def build_kernel(self, model: PerturbedKernel) -> SparseKernel:
        return model.kernel

    def compute_textbook_radius(self, delta: float) -> float:
        return confidence_radii.compute_weissman_radius(self.counts, self.mdp.states, delta)

    def compute_calibrated_radius(self, delta: float) -> float:
        return confidence_radii.compute_calibrated_radius(self.counts, delta)

    def distance(self, model: Any) -> float:
        kernel = self.validate_model(model)
        shape = (self.mdp.rewards.size, self.mdp.states)
        given, estimate = (
            sparse.csr_array((mass, (rows, columns)), shape=shape)
            for rows, columns, mass in (
                kernel if isinstance(kernel, SparseKernel) else SparseKernel.from_dense(kernel),
                self.estimate,
            )
        )
        return float(self.data_fractions.ravel() @ abs(given - estimate).sum(1) ** 2)

    def _compute_coefficient(self, policy: np.ndarray, occupancy: np.ndarray, truth: Kernel) -> float:
        return compute_density_ratio(occupancy, self.data_fractions)

    def compute_occupancy(self, policy: np.ndarray, kernel: Kernel) -> np.ndarray:
        """Exclude terminal states, whose transitions are known."""
        return super().compute_occupancy(policy, kernel) * ~self.fixed.reshape(policy.shape)

    def get_initial_policies(self) -> list[np.ndarray]:
        """Add the optimal policy when visited pairs follow the MLE and unvisited pairs are adversarial."""
        return [
            compute_robust_policy(self.mdp, self.estimate, self.ball.unconstrained),
            *super().get_initial_policies(),
        ]

    def get_initial_models(self, policy: np.ndarray) -> list[PerturbedKernel]:
        """Return one model for each of several low-value target states, with mass moved into it and retained there."""
        mdp, ball = self.mdp, self.ball
        nominal = mdp.evaluate_policy(self.estimate, policy)
        order = np.argsort(compute_hull_values(mdp, self.estimate, ball.mass_limits, policy), kind="stable")
        models = [self.center]
        for target_state in order[: MAX_BRANCHING_STATES if mdp.states <= MAX_BRANCHING_STATES else TARGET_STATE_COUNT]:
            is_target = np.arange(mdp.states) == target_state
            entries = sort_entries_by_value(self.estimate, np.where(is_target, mdp.min_value, nominal.values))
            entry_mass, retention_mass = (
                ball.solve_linear_subproblem(entries, self.compute_occupancy_weights(policy, state_weights))[0]
                for state_weights in (nominal.visitation, is_target)
            )
            moved_mass = np.sqrt((entry_mass**2 + retention_mass**2) / 2)
            models.append(PerturbedKernel(entries.move_mass(moved_mass, int(target_state)), moved_mass))
        return models

    def minimize_value(self, policy: np.ndarray, start: PolicyEvaluation, tolerance: float) -> PolicyEvaluation:
        return run_frank_wolfe(self, self._solve_linearization, policy, start, tolerance)

    def _solve_linearization(
        self, policy: np.ndarray, current: PolicyEvaluation
    ) -> tuple[float, Callable[[float], PerturbedKernel]]:
        """The path interpolates the moved mass, not the kernels, so that every model on it is sparse."""
        mdp, values = self.mdp, current.detail.values
        weights = self.compute_occupancy_weights(policy, current.detail.visitation)
        entries = sort_entries_by_value(self.estimate, values)
        best, _ = self.ball.solve_linear_subproblem(entries, weights)
        current_decrease = mdp.compute_expectation(self.estimate, values) - mdp.compute_expectation(
            current.model.kernel, values
        )

        def path(step_size: float) -> PerturbedKernel:
            moved_mass = current.model.moved_mass + step_size * (best - current.model.moved_mass)
            return PerturbedKernel(entries.move_mass(moved_mass, int(values.argmin())), moved_mass)

        return float(weights @ (entries.compute_decrease(best) - current_decrease.ravel())), path

    def compute_lower_bound(self, policy: np.ndarray, worst: PolicyEvaluation, tolerance: float) -> float:
        """Try bounds in order of increasing cost, until one is within `tolerance` of `worst.value`."""
        mdp, ball, values = self.mdp, self.ball, worst.detail.values
        target_value = worst.value - tolerance
        hull = compute_hull_values(mdp, self.estimate, ball.mass_limits, policy)
        bound = float(mdp.initial @ hull)
        if bound >= worst.value - 1e-9 * self.scale or ball.budget == 0:
            return bound
        _, multiplier = ball.solve_linear_subproblem(
            sort_entries_by_value(self.estimate, values),
            self.compute_occupancy_weights(policy, worst.detail.visitation),
        )
        multiplier = multiplier or (worst.value - bound) / ball.budget
        halting = HaltingBound(mdp, ball, policy, values, mdp.initial)
        bound = max(bound, halting.maximize_bound(hull.min(), multiplier, tolerance)[0])
        if bound < target_value and mdp.states <= MAX_BRANCHING_STATES:
            bound = max(bound, VisitationBound(mdp, ball, policy, values, multiplier).maximize_bound(target_value))
        if bound < target_value and mdp.states <= MAX_MIN_VALUE_STATES:
            min_value = bound_min_value(halting, hull, values, multiplier, tolerance)
            bound = max(bound, halting.maximize_bound(min_value, multiplier, tolerance)[0])
        return bound

    def sample_posterior(self, rng: np.random.Generator) -> PerturbedKernel:
        """Each pair's prior is Dirichlet(1 / states, ...), sampled by stick-breaking so that the kernel is sparse.

        The last atom takes the remaining mass, whose expected fraction is `2 ** (1 - PRIOR_ATOMS)`.
        """
        pairs, terminal_pairs = np.flatnonzero(~self.fixed), np.flatnonzero(self.fixed)
        remaining = rng.random((len(pairs), PRIOR_ATOMS - 1)).cumprod(1)
        sticks = -np.diff(remaining, prepend=1, append=0) * rng.standard_exponential((len(pairs), 1))
        rows = np.concatenate([self.counts.rows, np.repeat(pairs, PRIOR_ATOMS), terminal_pairs])
        atoms = rng.integers(self.mdp.states, size=sticks.size)
        columns = np.concatenate([self.counts.columns, atoms, terminal_pairs // self.mdp.actions])
        mass = np.concatenate([rng.standard_gamma(self.counts.mass), sticks.ravel(), np.ones(len(terminal_pairs))])
        return PerturbedKernel(
            SparseKernel(rows, columns, mass / np.bincount(rows, mass)[rows]), self.center.moved_mass
        )
