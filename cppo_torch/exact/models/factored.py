"""Factored MDPs: the state is a tuple, and each factor has its own conditional probability table."""

from collections.abc import Callable, Sequence
from functools import cached_property
from itertools import combinations
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cppo_torch.errors import InputError
from cppo_torch.exact.bounds.linearization import Linearization
from cppo_torch.exact.bounds.rectangular import compute_robust_values
from cppo_torch.exact.core import confidence_radii, validation
from cppo_torch.exact.core.coverage import compute_density_ratio
from cppo_torch.exact.core.mdp import FiniteMDP, Kernel, SparseKernel
from cppo_torch.exact.interface import ModelClass, PolicyEvaluation
from cppo_torch.exact.models.discrete import DiscreteSpace, compute_row_products, count_transitions
from cppo_torch.exact.optimization.frank_wolfe import run_frank_wolfe
from cppo_torch.exact.optimization.l1_ball import L1Ball, sort_entries

Tables = list[np.ndarray]  # for each factor, [row, next value]
RANDOM_START_COUNT = 3


class Factored(ModelClass):
    """Factor j takes `sizes[j]` values, and its next value depends on the action and on the factors `parents[j]`.

    A state's index is `np.ravel_multi_index(factors, sizes)`. Row `parents' index * actions + action` of a factor's
    table is the distribution of its next value, where the parents are ravelled in the order given.
    """

    def __init__(
        self,
        rewards: ArrayLike,
        gamma: float,
        initial: ArrayLike,
        sizes: ArrayLike,
        parents: Sequence[Sequence[int]],
    ) -> None:
        self.mdp = mdp = FiniteMDP(rewards, gamma, initial)
        validation.check_dense_size(mdp.states, mdp.actions)
        self.sizes = validation.validate_indices("sizes", sizes, mdp.states + 1).tolist()
        if prod(self.sizes) != mdp.states:
            raise InputError(f"sizes {self.sizes} make {prod(self.sizes)} states, but rewards has {mdp.states}")
        if validation.get_length("parents", parents) != len(self.sizes):
            raise InputError(f"parents has {len(parents)} lists; expected one for each of {len(self.sizes)} factors")
        self.factor_values = np.unravel_index(np.arange(mdp.states), self.sizes)
        self.rows = [
            self._compute_table_rows(f"parents[{factor}]", parent_indices)
            for factor, parent_indices in enumerate(parents)
        ]

    def _compute_table_rows(self, name: str, parents: Sequence[int]) -> np.ndarray:
        """Return the row of a factor's table that each state-action pair uses."""
        parent_indices = (
            validation.validate_indices(name, parents, len(self.sizes)).tolist() if np.size(parents) else []
        )
        if len(set(parent_indices)) < len(parent_indices):
            raise InputError(f"{name} is {parent_indices}; it contains a duplicate index")
        index = np.zeros(self.mdp.states, dtype=np.int64)
        for parent in parent_indices:
            index = index * self.sizes[parent] + self.factor_values[parent]
        return (index[:, None] * self.mdp.actions + np.arange(self.mdp.actions)).ravel()

    def build_kernel(self, tables: Tables) -> np.ndarray:
        """Return the kernel [s, a, s'] of the factors' `tables`."""
        return self.compute_joint_distribution(tables, slice(None)).reshape(*self.mdp.rewards.shape, -1)

    def compute_joint_distribution(self, tables: Tables, factors: slice) -> np.ndarray:
        """Return the joint distribution of the slice `factors`, [pairs, joint values]."""
        distributions = (table[rows] for table, rows in zip(tables[factors], self.rows[factors], strict=True))
        return compute_row_products([np.ones((self.mdp.rewards.size, 1)), *distributions])

    def _fit(self, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike) -> FactoredSpace:
        return FactoredSpace(self, count_transitions(self.mdp, states, actions, next_states))


class FactoredSpace(DiscreteSpace):
    """Each factor has its own MLE and its own L1 ball of radius `xi`. A model is a list of tables."""

    def __init__(self, model_class: Factored, counts: SparseKernel) -> None:
        super().__init__(model_class.mdp, counts.rows, counts.mass)
        self.model_class, self.rows, self.sizes = model_class, model_class.rows, model_class.sizes
        self.counts, self.center = [], []
        for rows, factor_values, size in zip(self.rows, model_class.factor_values, self.sizes, strict=True):
            table = np.zeros((rows.max() + 1, size))
            np.add.at(table, (rows[counts.rows], factor_values[counts.columns]), counts.mass)
            self.counts.append(SparseKernel.from_dense(table))
            table += table.sum(1, keepdims=True) == 0
            self.center.append(table / table.sum(1, keepdims=True))

    @cached_property
    def balls(self) -> list[L1Ball]:
        marginals = self._compute_marginals(self.data_fractions)
        return [
            L1Ball(SparseKernel.from_dense(table), data_fractions, self.xi)
            for table, data_fractions in zip(self.center, marginals, strict=True)
        ]

    @property
    def mass_limits(self) -> np.ndarray:
        return 1 - np.prod(
            [1 - ball.mass_limits[rows] for ball, rows in zip(self.balls, self.rows, strict=True)], axis=0
        )

    def _compute_marginals(self, weights: np.ndarray) -> list[np.ndarray]:
        return [np.bincount(rows, weights.ravel()) for rows in self.rows]

    def build_kernel(self, model: Tables) -> np.ndarray:
        return self.model_class.build_kernel(model)

    def compute_textbook_radius(self, delta: float) -> float:
        factor_delta = delta / len(self.sizes)
        return max(
            confidence_radii.compute_weissman_radius(*factor, factor_delta)
            for factor in zip(self.counts, self.sizes, strict=True)
        )

    def compute_calibrated_radius(self, delta: float) -> float:
        return max(
            confidence_radii.compute_calibrated_radius(counts, delta / len(self.sizes)) for counts in self.counts
        )

    def distance(self, model: Any) -> float:
        """Return the maximum, over factors, of the mean squared L1 distance between that factor's marginals."""
        change = (self.to_dense(self.validate_model(model)) - self.mle).reshape(-1, *self.sizes)
        distributions = (
            np.moveaxis(change, j + 1, 1).reshape(len(change), size, -1).sum(2) for j, size in enumerate(self.sizes)
        )
        return max(
            float(self.data_fractions.ravel() @ np.abs(distribution).sum(1) ** 2) for distribution in distributions
        )

    def _compute_coefficient(self, policy: np.ndarray, occupancy: np.ndarray, truth: Kernel) -> float:
        return max(
            map(
                compute_density_ratio,
                self._compute_marginals(occupancy),
                self._compute_marginals(self.data_fractions),
                strict=True,
            )
        )

    def _compute_table_gradients(self, tables: Tables, weights: np.ndarray, values: np.ndarray) -> Tables:
        """Return the gradient of `weights @ (kernel @ values)` with respect to each table."""
        costs = []
        for j, size in enumerate(self.sizes):
            prefix, suffix = (
                self.model_class.compute_joint_distribution(tables, factors)
                for factors in (slice(j), slice(j + 1, None))
            )
            conditional_values = (prefix @ values.reshape(prefix.shape[1], -1)).reshape(
                len(weights), size, -1
            ) @ suffix[:, :, None]
            costs.append(np.zeros_like(tables[j]))
            np.add.at(costs[j], self.rows[j], weights[:, None] * conditional_values[..., 0])
        return costs

    def _minimize_linear(self, costs: Tables) -> Tables:
        tables = []
        for ball, cost in zip(self.balls, costs, strict=True):
            rows, columns, _ = ball.center
            entries = sort_entries(ball.center, cost[rows, columns] - cost.min(1)[rows])
            rows, columns, mass = entries.move_mass(
                ball.solve_linear_subproblem(entries, np.ones(len(cost)))[0], cost.argmin(1)
            )
            tables.append(np.bincount(rows * cost.shape[1] + columns, mass, cost.size).reshape(cost.shape))
        return tables

    def get_initial_models(self, policy: np.ndarray) -> list[Tables]:
        rng = np.random.default_rng(0)
        random = ([rng.random(table.shape) for table in self.center] for _ in range(RANDOM_START_COUNT))
        return [self.center, *map(self._minimize_linear, random)]

    def minimize_value(self, policy: np.ndarray, start: PolicyEvaluation, tolerance: float) -> PolicyEvaluation:
        return run_frank_wolfe(self, self._solve_linearization, policy, start, tolerance)

    def _compute_descent_direction(
        self, tables: Tables, weights: np.ndarray, values: np.ndarray
    ) -> tuple[float, Tables]:
        costs = self._compute_table_gradients(tables, weights, values)
        steps = [best - table for best, table in zip(self._minimize_linear(costs), tables, strict=True)]
        return -float(sum(map(np.vdot, costs, steps, strict=True))), steps

    def _solve_linearization(
        self, policy: np.ndarray, current: PolicyEvaluation
    ) -> tuple[float, Callable[[float], Tables]]:
        weights = self.compute_occupancy_weights(policy, current.detail.visitation)
        predicted_change, steps = self._compute_descent_direction(current.model, weights, current.detail.values)
        return predicted_change, lambda step_size: [
            table + step_size * step for table, step in zip(current.model, steps, strict=True)
        ]

    def _bound_deviation(self, weights: np.ndarray) -> np.ndarray:
        """The joint total variation distance is at most the sum of the factors' distances."""
        factors = zip(self.balls, self.rows, strict=True)
        return np.sum(
            [ball.bound_moved_mass(np.abs(weights) @ np.eye(len(ball.mass_limits))[rows]) for ball, rows in factors], 0
        )

    def _bound_interaction(self, linearization: Linearization) -> float:
        """Return a bound on the part of `occupancy_weights @ (change @ V)` that is not linear in the tables.

        Two factors that move m and m' add at most m m' times the largest mixed difference of V in those factors.
        """
        squares = [  # bounds on `occupancy_weights @ moved_mass**2`
            min(
                weights @ ball.mass_limits**2,
                weights @ ball.unconstrained + ball.budget * (weights * ball.inverse_fractions).max(),
            )
            for ball, weights in zip(
                self.balls, self._compute_marginals(linearization.occupancy_weights.clip(min=0)), strict=True
            )
        ]
        total = 0.0
        for j, k in combinations(range(len(self.sizes)), 2):
            values = np.moveaxis(linearization.values.reshape(self.sizes), (j, k), (0, 1))
            total += np.sqrt(squares[j] * squares[k]) * np.ptp(values[:, None] - values[None], axis=2).max()
        return total

    def _compute_nested_worst_kernel(self, values: np.ndarray) -> np.ndarray:
        """Return the worst kernel when each factor moves up to its mass limit, conditioned on the earlier factors."""
        pairs = self.data_fractions.size
        next_values = np.broadcast_to(values, (pairs, len(values)))
        kernel: np.ndarray = np.ones(next_values.shape)
        for table, ball, rows in reversed(list(zip(self.center, self.balls, self.rows, strict=True))):
            next_values = next_values.reshape(pairs, -1, table.shape[1])
            order = np.argsort(-next_values, axis=2)
            ranked = np.take_along_axis(table[rows, None], order, axis=2)
            tail_mass = np.maximum(ranked.cumsum(2) - ball.mass_limits[rows, None, None], 0)
            tail_mass[..., -1] = 1
            distribution = np.empty(next_values.shape)
            np.put_along_axis(distribution, order, np.diff(tail_mass, prepend=0), axis=2)
            kernel = kernel.reshape(*distribution.shape, -1) * distribution[..., None]
            next_values = (distribution * next_values).sum(2)
        return kernel.reshape(*self.data_fractions.shape, -1)

    def compute_lower_bound(self, policy: np.ndarray, worst: PolicyEvaluation, tolerance: float) -> float:
        """Return the maximum of a rectangular relaxation and the linearization bound at the MLE."""
        mdp = self.mdp
        linearization = Linearization(mdp, self.mle, policy)
        predicted_change, _ = self._compute_descent_direction(
            self.center, linearization.occupancy_weights, linearization.values
        )
        return max(
            float(
                mdp.initial
                @ compute_robust_values(mdp, self._compute_nested_worst_kernel, policy, (policy * mdp.rewards).sum(1))
            ),
            linearization.compute_lower_bound(
                self._bound_deviation, -predicted_change - self._bound_interaction(linearization)
            ),
        )
