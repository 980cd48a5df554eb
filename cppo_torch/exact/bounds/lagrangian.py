"""Lower bounds on a policy's worst-case value over the tabular L1 ball, by Lagrangian duality.

For any vector v, a model's value is `initial @ v + sum_s visitation[s] (T v - v)[s]`, where T is its Bellman operator.
Add `multiplier * (used_budget - budget)`, which is not positive in the ball. Given `visitation[s]`, the minimization
separates by state, and its result is concave in `visitation[s]`, so its minimum is at an endpoint of any interval that
contains `visitation[s]`. Every v and multiplier give a valid bound; the search over them affects only its tightness.
"""

from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize, minimize_scalar

from cppo_torch.exact.bounds.rectangular import compute_robust_values, compute_worst_kernel, sort_entries_by_value
from cppo_torch.exact.core.mdp import FiniteMDP
from cppo_torch.exact.optimization.branch_and_bound import run_branch_and_bound
from cppo_torch.exact.optimization.l1_ball import L1Ball, SortedEntries, sort_entries

MAX_BRANCHING_STATES = 20
MAX_MIN_VALUE_STATES = 512
MIN_VALUE_BISECTIONS = 6
MAX_SPLIT_COUNT = 100
MAX_GAME_STEPS = 20


class BestResponse(NamedTuple):
    """The adversary's best response in each state, at a given visitation."""

    term: np.ndarray  # [s], the state's contribution to the bound
    moved_mass: np.ndarray  # [pairs]
    used_budget: np.ndarray  # [s]


class Lagrangian:
    def __init__(self, mdp: FiniteMDP, ball: L1Ball, policy: np.ndarray) -> None:
        self.mdp, self.ball, self.policy = mdp, ball, policy
        self.rewards = (policy * mdp.rewards).sum(1)

    def compute_best_response(
        self, entries: SortedEntries, values: np.ndarray, multiplier: float, visitation: np.ndarray
    ) -> BestResponse:
        mdp, ball, policy = self.mdp, self.ball, self.policy
        moved_mass = ball.compute_best_response(entries, mdp.gamma * (visitation[:, None] * policy).ravel(), multiplier)
        next_values = mdp.compute_expectation(ball.center, values) - entries.compute_decrease(moved_mass).reshape(
            policy.shape
        )
        residual = self.rewards + mdp.gamma * (policy * next_values).sum(1) - values
        used_budget = (ball.data_fractions * moved_mass**2).reshape(policy.shape).sum(1)
        return BestResponse(visitation * residual + multiplier * used_budget, moved_mass, used_budget)


class HaltingBound(Lagrangian):
    """A bound for any number of states. Moved mass halts and receives `min_value`, a lower bound on all state values.

    This relaxation can only decrease the value and the visitation, so the MLE's visitation is an upper bound.
    """

    def __init__(self, mdp: FiniteMDP, ball: L1Ball, policy: np.ndarray, values: np.ndarray, start: np.ndarray) -> None:
        super().__init__(mdp, ball, policy)
        self.values, self.start = values, start
        retained = sort_entries_by_value(ball.center, values).remove_mass(ball.unconstrained)
        visitation = mdp.build_bellman_system(retained, policy).solve(start, transpose=True)
        flow = (visitation[:, None] * policy).ravel()[retained.rows] * retained.mass
        error = np.abs(start + mdp.gamma * np.bincount(retained.columns, flow, mdp.states) - visitation).sum()
        self.max_visitation = visitation.clip(min=0) + error / (1 - mdp.gamma) + 1e-15

    def compute_bound(self, min_value: float, multiplier: float, tolerance: float) -> float:
        """Run policy iteration in the game whose adversary pays `multiplier / max_visitation` at each visit."""
        mdp, center = self.mdp, self.ball.center
        for _ in range(MAX_GAME_STEPS):
            entries = sort_entries(center, self.values[center.columns] - min_value)
            term, moved_mass, used_budget = self.compute_best_response(
                entries, self.values, multiplier, self.max_visitation
            )
            bound = self.start @ self.values - multiplier * self.ball.budget + np.minimum(term, 0).sum()
            if np.abs(term).sum() <= tolerance / 100:
                break
            halting = (self.policy * moved_mass.reshape(self.policy.shape)).sum(1)
            rewards = self.rewards + mdp.gamma * min_value * halting + multiplier * used_budget / self.max_visitation
            self.values = mdp.build_bellman_system(entries.remove_mass(moved_mass), self.policy).solve(
                rewards, self.values
            )
        return float(bound)

    def maximize_bound(self, min_value: float, multiplier: float, tolerance: float) -> tuple[float, float]:
        """Maximize the bound, which is concave in the multiplier, near `multiplier`. Return it and the maximizer."""
        search = minimize_scalar(
            lambda log_scale: -self.compute_bound(min_value, multiplier * np.exp(log_scale), tolerance),
            bounds=(-8, 4),
            method="bounded",
            options={"xatol": 0.03},
        )
        return -float(search.fun), multiplier * np.exp(search.x)


def bound_min_value(
    problem: Lagrangian, hull: np.ndarray, values: np.ndarray, multiplier: float, tolerance: float
) -> float:
    """Return a lower bound, at least `hull.min()`, on the value of every state in every model.

    If s is a model's minimum-value state, its value is at least the return from s when halting leads back to s. So a
    candidate `min_value` is valid if the halting bound that uses it is at least `min_value` from every initial state.
    """
    min_value = float(values.min())
    for state in np.argsort(hull):
        if min_value - hull[state] <= tolerance:
            return min(min_value, float(hull[state]))
        game = HaltingBound(problem.mdp, problem.ball, problem.policy, values, np.eye(len(hull))[state])
        if game.compute_bound(min_value, multiplier, tolerance) >= min_value:
            continue
        verified, candidate = float(hull[state]), min_value
        for _ in range(MIN_VALUE_BISECTIONS):
            bound, multiplier = game.maximize_bound(candidate, multiplier, tolerance)
            verified, min_value = (candidate, min_value) if bound >= candidate else (verified, candidate)
            if min_value - verified <= tolerance:
                break
            candidate = (verified + min_value) / 2
        min_value = verified
    return min_value


class VisitationBound(Lagrangian):
    """Branch and bound on the state visitation, for small MDPs. The gap is quadratic in a box's width."""

    def __init__(self, mdp: FiniteMDP, ball: L1Ball, policy: np.ndarray, values: np.ndarray, multiplier: float) -> None:
        super().__init__(mdp, ball, policy)
        self.values, self.multiplier = values, multiplier
        self.reward_scale = mdp.value_range * (1 - mdp.gamma)

    def maximize_bound(self, target_value: float) -> float:
        mdp, find_worst_kernel = self.mdp, partial(compute_worst_kernel, self.ball.center, self.ball.mass_limits)

        def bound_value(rewards: np.ndarray) -> float:
            return float(mdp.initial @ compute_robust_values(mdp, find_worst_kernel, self.policy, rewards))

        low = np.array([max(bound_value(state), 0) for state in np.eye(mdp.states)])
        high = np.array([-bound_value(-state) for state in np.eye(mdp.states)])
        return run_branch_and_bound(self._bound_box, low, np.maximum(low, high), target_value, MAX_SPLIT_COUNT)

    def _evaluate_endpoints(
        self, point: np.ndarray, endpoints: tuple[np.ndarray, np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each state's term at both endpoints [2, s], and the Jacobian [2 s, s + 1] with respect to `point`.

        `point` holds the offsets of v from `self.values`, in units of `reward_scale`, and a factor on the multiplier.
        """
        values = self.values + self.reward_scale * point[:-1]
        entries = sort_entries_by_value(self.ball.center, values)
        terms, slopes = [], []
        for visitation in endpoints:
            term, moved_mass, used_budget = self.compute_best_response(
                entries, values, self.multiplier * max(point[-1], 1e-9), visitation
            )
            chain = self.mdp.build_transition_matrix(entries.move_mass(moved_mass, int(values.argmin())), self.policy)
            value_jacobian = visitation[:, None] * (self.mdp.gamma * chain - np.eye(len(chain)))
            terms.append(term / self.reward_scale)
            slopes.append(np.column_stack([value_jacobian, used_budget * self.multiplier / self.reward_scale]))
        return np.array(terms), np.concatenate(slopes)

    def _bound_box(self, low: np.ndarray, high: np.ndarray) -> tuple[float, int]:
        """Maximize the bound in epigraph form: one variable for each state is at most its term at both endpoints."""
        states, total = self.mdp.states, 1 / (1 - self.mdp.gamma)
        if low.sum() > total * (1 + 1e-9) or high.sum() < total * (1 - 1e-9):
            return np.inf, 0
        endpoints = np.maximum(low, total - high.sum() + high), np.minimum(high, total - low.sum() + low)
        linear = np.append(self.mdp.initial, -self.multiplier * self.ball.budget / self.reward_scale)
        cache: dict[bytes, tuple[float, np.ndarray, np.ndarray]] = {}

        def evaluate_point(variables: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
            point = variables[: states + 1]
            if point.tobytes() not in cache:
                terms, slopes = self._evaluate_endpoints(point, endpoints)
                cache[point.tobytes()] = (
                    linear[:-1] @ point[:-1] + linear[-1] * max(point[-1], 1e-9) + terms.min(0).sum(),
                    terms,
                    slopes,
                )
            return cache[point.tobytes()]

        start = np.append(np.zeros(states), 1)
        objective, minus_ones = -np.append(linear, np.ones(states)), -np.tile(np.eye(states), (2, 1))
        minimize(
            lambda variables: (objective @ variables, objective),
            np.append(start, evaluate_point(start)[1].min(0)),
            jac=True,
            method="SLSQP",
            bounds=[(-10 * total, 10 * total)] * states + [(1e-9, 1e3)] + [(None, None)] * states,
            constraints={
                "type": "ineq",
                "fun": lambda variables: (evaluate_point(variables)[1] - variables[states + 1 :]).ravel(),
                "jac": lambda variables: np.hstack([evaluate_point(variables)[2], minus_ones]),
            },
            options={"maxiter": 25, "ftol": 1e-6},
        )
        offset, _, slopes = max(cache.values(), key=lambda entry: entry[0])
        # A state's gap grows with its interval's width and with the change in the best response across it.
        slope_change: np.ndarray = slopes[states:, -1] - slopes[:states, -1]
        disagreement = abs(slope_change) + 1e-6
        axis = int(((endpoints[1] - endpoints[0]) / (endpoints[1] + 1e-12) * disagreement).argmax())
        return float(self.mdp.initial @ self.values + self.reward_scale * offset), axis
