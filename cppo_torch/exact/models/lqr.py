"""The linear quadratic regulator: a KNR whose features are the state and the action."""

from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_discrete_are, solve_discrete_lyapunov
from scipy.optimize import minimize_scalar

from cppo_torch.errors import InputError
from cppo_torch.exact.core import validation
from cppo_torch.exact.core.coverage import compute_relative_condition
from cppo_torch.exact.interface import ModelClass, PolicyEvaluation
from cppo_torch.exact.models.ridge import RidgeSpace

MAX_DIMENSIONS = 64
MULTIPLIERS = np.geomspace(1e-2, 1e8, 21)
NATURAL_STEP_TOTAL = 10.0


class LQR(ModelClass):
    """The next state is `N(W [s; a], sigma^2 I)` with `||W||_2 <= weight_bound`, and the reward is `-s'Qs - a'Ra`.

    `initial` is the second moment of the first state. A policy is a gain matrix: `action = policy @ state`.
    """

    def __init__(
        self,
        state_cost: ArrayLike,
        action_cost: ArrayLike,
        gamma: float,
        initial: ArrayLike,
        sigma: float,
        weight_bound: float,
    ) -> None:
        self.state_cost = _validate_positive_matrix("state_cost", state_cost)
        self.action_cost = _validate_positive_matrix("action_cost", action_cost)
        self.states, self.actions = len(self.state_cost), len(self.action_cost)
        self.gamma = validation.validate_number("gamma", gamma, 0, 1)
        self.sigma = validation.validate_number("sigma", sigma, 0)
        self.weight_bound = validation.validate_number("weight_bound", weight_bound, 0)
        initial = _validate_positive_matrix("initial", initial, self.states, allow_singular=True)
        # The value is `-trace(cost_to_go @ excitation)`: the start, and the discounted noise of every later step.
        self.excitation = initial + self.gamma / (1 - self.gamma) * self.sigma**2 * np.eye(self.states)

    def _fit(self, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike) -> LQRSpace:
        states = validation.validate_floats("states", states, (None, self.states))
        phi = np.hstack([states, validation.validate_floats("actions", actions, (len(states), self.actions))])
        return LQRSpace(self, phi, validation.validate_floats("next_states", next_states, states.shape))


class Moments(NamedTuple):
    cost_to_go: np.ndarray
    states: np.ndarray  # the discounted sum of the state's second moments


class LQRSpace(RidgeSpace):
    """A policy that is unstable in some member has the worst-case value `-inf`."""

    def __init__(self, system: LQR, phi: np.ndarray, next_states: np.ndarray) -> None:
        self.system = system
        self.fit_ridge(phi.T @ phi, next_states.T @ phi, len(phi), system.sigma, system.weight_bound)

    @cached_property
    def scale(self) -> float:
        """The optimal cost in the MLE, since values have no bounded range."""
        return -self.evaluate_policy(self.mle_policy(), self.center).value

    def validate_policy(self, policy: ArrayLike) -> np.ndarray:
        return validation.validate_floats("policy", policy, (self.system.actions, self.system.states))

    def _compute_stage_cost(self, policy: np.ndarray) -> np.ndarray:
        return self.system.state_cost + policy.T @ self.system.action_cost @ policy

    def evaluate_policy(
        self, policy: np.ndarray, model: np.ndarray, warm_start: PolicyEvaluation | None = None
    ) -> PolicyEvaluation:
        system = self.system
        closed_loop = np.sqrt(system.gamma) * model @ _build_feature_map(policy)
        if np.abs(np.linalg.eigvals(closed_loop)).max() >= 1 - 1e-9:
            return PolicyEvaluation(model, -np.inf, np.zeros_like(policy), np.ones((1, 1)), None)
        cost = solve_discrete_lyapunov(closed_loop.T, self._compute_stage_cost(policy))
        states = solve_discrete_lyapunov(closed_loop, system.excitation)
        gradient = -2 * self._compute_natural_gradient(policy, model, cost) @ states
        value = -float(np.vdot(cost, system.excitation))
        return PolicyEvaluation(model, value, gradient, np.diag(states)[None], Moments(cost, states))

    def _compute_natural_gradient(self, policy: np.ndarray, model: np.ndarray, cost: np.ndarray) -> np.ndarray:
        """Return half the natural gradient of the cost (Fazel et al.)."""
        system = self.system
        return system.action_cost @ policy + system.gamma * model[
            :, system.states :
        ].T @ cost @ model @ _build_feature_map(policy)

    def compute_weight_gradient(self, policy: np.ndarray, evaluation: PolicyEvaluation) -> np.ndarray:
        feature_map, (cost, states) = _build_feature_map(policy), evaluation.detail
        return -2 * self.system.gamma * cost @ evaluation.model @ feature_map @ states @ feature_map.T

    def value(self, policy: ArrayLike, model: Any) -> float:
        return self.evaluate_policy(self.validate_policy(policy), self.validate_weights(model)).value

    def _compute_feature_covariance(self, policy: np.ndarray, model: np.ndarray) -> np.ndarray | None:
        moments, feature_map = self.evaluate_policy(policy, model).detail, _build_feature_map(policy)
        return None if moments is None else (1 - self.system.gamma) * feature_map @ moments.states @ feature_map.T

    def coverage(self, policy: ArrayLike, truth: Any = None) -> float:
        model = self.center if truth is None else self.validate_weights(truth)
        target = self._compute_feature_covariance(self.validate_policy(policy), model)
        return np.inf if target is None else compute_relative_condition(target, self.covariance)

    def compute_usage(self, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        target = self._compute_feature_covariance(policy, self.center)
        return np.diag(0 * self.covariance if target is None else target), np.diag(self.covariance)

    def compute_optimal_policy(self, model: Any) -> np.ndarray:
        return self._solve_riccati(self.validate_weights(model))

    def _solve_riccati(self, model: np.ndarray, penalty_weight: float = 0) -> np.ndarray:
        """Return the optimal gain in `model`, with `penalty_weight` times the squared uncertainty added to the cost."""
        system, states = self.system, self.system.states
        costs = (
            penalty_weight * self.radius**2 * self.whitening @ self.whitening
            if penalty_weight
            else np.zeros_like(self.whitening)
        )
        costs[:states, :states] += system.state_cost
        costs[states:, states:] += system.action_cost
        a, b = np.hsplit(np.sqrt(system.gamma) * model, [states])
        try:
            cost = solve_discrete_are(a, b, costs[:states, :states], costs[states:, states:], s=costs[:states, states:])
        except np.linalg.LinAlgError:
            raise InputError("no policy stabilizes the fitted system; actions must have more variance") from None
        return -np.linalg.solve(costs[states:, states:] + b.T @ cost @ b, b.T @ cost @ a + costs[states:, :states])

    def mle_policy(self) -> np.ndarray:
        return self._solve_riccati(self.center)

    def get_initial_policies(self) -> list[np.ndarray]:
        cost_scale = self.scale / np.trace(self.system.excitation)
        return [self._solve_riccati(self.center, cost_scale * penalty_weight) for penalty_weight in (0, 1, 10, 100)]

    def compute_lower_bound(self, policy: np.ndarray, worst: PolicyEvaluation, tolerance: float) -> float:
        """Optimize the guaranteed cost over the S-procedure's multiplier. It can be infeasible for a stable policy."""
        if worst.value == -np.inf:
            return -np.inf
        multipliers = MULTIPLIERS * np.linalg.norm(worst.detail.cost_to_go, 2)
        costs = [self._compute_guaranteed_cost(policy, multiplier) for multiplier in multipliers]
        best = int(np.argmin(costs))
        if costs[best] == np.inf:
            return -np.inf
        refined = minimize_scalar(
            lambda shift: min(
                self._compute_guaranteed_cost(policy, multipliers[best] * np.exp(shift)), 2 * costs[best]
            ),
            bounds=(-1.2, 1.2),
            method="bounded",
            options={"xatol": 0.01},
        )
        return -min(costs[best], float(refined.fun))

    def _compute_guaranteed_cost(self, policy: np.ndarray, multiplier: float) -> float:
        """Return an upper bound on the cost in every member, or infinity.

        A member adds a disturbance d with `|d| <= |uncertainty @ s|` to the MLE's next state. The Riccati equation of
        the game with the penalty `multiplier (|d|^2 - |uncertainty @ s|^2)` gives a cost-to-go above every member's. It
        is solved with a slightly increased stage cost, and the Riccati inequality is then verified.
        """
        gamma, identity = self.system.gamma, np.eye(self.system.states)
        closed_loop, uncertainty = (
            self.center @ _build_feature_map(policy),
            self.radius * self.whitening @ _build_feature_map(policy),
        )
        stage = self._compute_stage_cost(policy) + multiplier * uncertainty.T @ uncertainty
        padded = (stage + stage.T) / 2 + 1e-8 * np.trace(stage) * identity
        try:
            cost = solve_discrete_are(gamma**0.5 * closed_loop, gamma**0.5 * identity, padded, -multiplier * identity)
        except np.linalg.LinAlgError, ValueError:
            return np.inf
        margin = multiplier * identity - gamma * cost
        if min(np.linalg.eigvalsh(cost)[0], np.linalg.eigvalsh(margin)[0]) <= 0:
            return np.inf
        worst_next = gamma * closed_loop.T @ (cost + gamma * cost @ np.linalg.solve(margin, cost)) @ closed_loop
        holds = np.linalg.eigvalsh(cost - stage - worst_next)[0] >= 0
        return float(np.vdot(cost, self.system.excitation)) if holds else np.inf

    def run_natural_gradient(self, models: Iterable[np.ndarray], steps: int) -> np.ndarray:
        """Start from the MLE's policy. In a model where it is unstable, interpolate toward that model's optimum."""
        system, policy, step_size = self.system, self.mle_policy(), min(1, NATURAL_STEP_TOTAL / steps)
        for model in models:
            moments = self.evaluate_policy(policy, model).detail
            if moments is None:
                policy = policy + step_size * (self._solve_riccati(model) - policy)
                continue
            inputs = model[:, system.states :]
            curvature = np.linalg.norm(system.action_cost + system.gamma * inputs.T @ moments.cost_to_go @ inputs, 2)
            policy = policy - step_size / curvature * self._compute_natural_gradient(policy, model, moments.cost_to_go)
        return policy


def _build_feature_map(policy: np.ndarray) -> np.ndarray:
    """Return the matrix that maps a state to its features `[state; policy @ state]`."""
    return np.vstack([np.eye(policy.shape[1]), policy])


def _validate_positive_matrix(
    name: str, value: ArrayLike, size: int | None = None, allow_singular: bool = False
) -> np.ndarray:
    size = size or validation.get_length(name, value)
    validation.check_limit(f"rows of {name}", size, MAX_DIMENSIONS)
    matrix = validation.validate_floats(name, value, (size, size))
    min_eigenvalue = np.linalg.eigvalsh(matrix)[0]
    if not np.allclose(matrix, matrix.T) or (
        min_eigenvalue < -1e-12 * np.trace(matrix) if allow_singular else min_eigenvalue <= 0
    ):
        raise InputError(f"{name} must be symmetric and positive {'semi' if allow_singular else ''}definite")
    return (matrix + matrix.T) / 2
