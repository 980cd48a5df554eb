"""The max-min solver, for every model class."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cppo_torch.errors import InputError
from cppo_torch.exact.core import validation
from cppo_torch.exact.interface import ModelClass, PolicyEvaluation, VersionSpace
from cppo_torch.exact.optimization.bundle_method import run_bundle_method

TOLERANCE = 1e-3
ASCENT_STEPS = 80
MAX_ROUNDS = 3
REFINED_START_COUNT = 3
ROUNDING_MARGIN = 1e-9  # of the value scale, subtracted from each lower bound for floating-point error


@dataclass(frozen=True, eq=False)
class Solution:
    """A policy, and a bracket `lower <= its worst-case value over the version space <= upper`.

    `upper` is its value in `worst_model`. `lower` is a certified bound; if none was found it is `-inf` and `certified`
    is false. It bounds the true value only if the version space contains the true model. The bracket does not show that
    the policy is optimal.
    """

    policy: np.ndarray = field(repr=False)
    lower: float
    upper: float
    space: VersionSpace = field(repr=False)
    _model: Any = field(repr=False)

    @property
    def certified(self) -> bool:
        return self.lower > -np.inf

    @property
    def xi(self) -> float:
        return self.space.xi

    @cached_property
    def worst_model(self) -> np.ndarray:
        """A kernel [s, a, s'], or the weights W of a KNR or LQR. It is built on first use."""
        return self.space.export_model(self._model)

    @cached_property
    def coverage(self) -> float:
        """The class's coverage coefficient of the policy, evaluated in the MLE."""
        return self.space.coverage(self.policy)

    def replace_space(self, space: VersionSpace) -> Solution:
        """Evaluate `upper` in `space`, which has the same kernels and no lower rewards, so `lower` remains valid."""
        return replace(self, space=space, upper=space.evaluate_policy(self.policy, self._model).value)


def solve(
    model_class: ModelClass,
    states: ArrayLike,
    actions: ArrayLike,
    next_states: ArrayLike,
    xi: float | str = "textbook",
    delta: float = 0.05,
    tolerance: float = TOLERANCE,
) -> Solution:
    """Run CPPO: fit `model_class` to the transitions, and maximize the worst-case value over the version space.

    `xi` is the version space's radius: a number, "textbook" or "calibrated". The named radii have the nominal
    confidence level `1 - delta`. Refinement of the bracket stops at a width of `tolerance` times the value range.
    """
    if not isinstance(model_class, ModelClass):
        raise InputError(
            f"model_class is {model_class!r}; it must be an instance such as Tabular(rewards, gamma, initial)"
        )
    return maximise(model_class.fit(states, actions, next_states, xi, delta), tolerance)


def maximise(space: VersionSpace, tolerance: float = TOLERANCE) -> Solution:
    """Alternate between maximizing against the known local minima and searching for a lower one."""
    adversary = _Adversary(space, tolerance)
    candidates = [adversary.select_initial_policy(space.get_initial_policies())]
    for _ in range(MAX_ROUNDS):
        start, worst = _select_best(candidates)
        adversary.add_local_minimum(start, worst)
        adversary.adapt_precision(start, worst)
        policy = run_bundle_method(
            start, adversary.track_local_minima, space.project_policy, adversary.precision, ASCENT_STEPS
        )
        tracked, worst = adversary.track_local_minima(policy), adversary.search_worst_case(policy)
        candidates.append((policy, worst))
        if worst.value >= tracked.value - 30 * adversary.precision:
            break
        adversary.add_local_minimum(policy, worst)
    return adversary.build_solution(*_select_best(candidates))


def assess(space: VersionSpace, policy: ArrayLike, tolerance: float = TOLERANCE) -> Solution:
    """Return the bracket on the worst-case value of `policy`."""
    adversary = _Adversary(space, tolerance)
    policy = space.validate_policy(policy)
    return adversary.build_solution(policy, adversary.search_worst_case(policy))


def _get_value(evaluation: PolicyEvaluation) -> float:
    return evaluation.value


def _select_best(candidates: list[tuple[np.ndarray, PolicyEvaluation]]) -> tuple[np.ndarray, PolicyEvaluation]:
    return max(candidates, key=lambda pair: pair[1].value)


class _Adversary:
    """Stores local minima of the value over models, and tracks them as the policy changes."""

    def __init__(self, space: VersionSpace, tolerance: float) -> None:
        self.space = space
        self.tolerance = validation.validate_number("tolerance", tolerance, 0, 1) * space.scale
        self.precision = self.tolerance / 1000
        self.local_minima: list[PolicyEvaluation] = []

    def _minimize_from(
        self, policy: np.ndarray, model: Any, warm_start: PolicyEvaluation | None = None, coarse: bool = False
    ) -> PolicyEvaluation:
        start = self.space.evaluate_policy(policy, model, warm_start)
        return self.space.minimize_value(policy, start, self.tolerance / 10 if coarse else self.precision)

    def adapt_precision(self, policy: np.ndarray, worst: PolicyEvaluation) -> None:
        """Scale the inner tolerance with the gap between the value in the MLE and the worst-case value."""
        cost = self.space.evaluate_policy(policy, self.space.center).value - worst.value if worst.value > -np.inf else 0
        self.precision = self.tolerance * float(np.clip(cost / self.space.scale / 10, 1e-3, 0.1))

    def add_local_minimum(self, policy: np.ndarray, worst: PolicyEvaluation) -> None:
        if not self.local_minima or worst.value < self.track_local_minima(policy).value - 30 * self.precision:
            self.local_minima.append(worst)

    def track_local_minima(self, policy: np.ndarray) -> PolicyEvaluation:
        self.local_minima = [
            self._minimize_from(policy, evaluation.model, evaluation) for evaluation in self.local_minima
        ]
        return min(self.local_minima, key=_get_value)

    def search_worst_case(self, policy: np.ndarray) -> PolicyEvaluation:
        """Minimize coarsely from every initial model, then refine the lowest results."""
        models = [*self.space.get_initial_models(policy), *(evaluation.model for evaluation in self.local_minima)]
        coarse = sorted((self._minimize_from(policy, model, coarse=True) for model in models), key=_get_value)
        shortlist = [
            evaluation
            for evaluation in coarse[:REFINED_START_COUNT]
            if evaluation.value <= coarse[0].value + self.tolerance
        ]
        return min(
            (self.space.minimize_value(policy, evaluation, self.precision) for evaluation in shortlist), key=_get_value
        )

    def select_initial_policy(self, policies: list[np.ndarray]) -> tuple[np.ndarray, PolicyEvaluation]:
        """Return the best of `policies`. One coarse minimization gives an upper bound that prunes most of them.

        A large radius can give all policies the same worst-case value. Ties are broken by the value in the MLE.
        """
        center = self.space.center
        upper_bounds = np.array([self._minimize_from(policy, center, coarse=True).value for policy in policies])
        candidates: list[tuple[np.ndarray, PolicyEvaluation]] = []
        target_value = -np.inf
        for index in np.argsort(-upper_bounds, kind="stable"):
            if upper_bounds[index] >= target_value:
                candidates.append((policies[index], self.search_worst_case(policies[index])))
                target_value = _select_best(candidates)[1].value - self.precision
        tied = (pair for pair in candidates if pair[1].value >= target_value)
        return max(tied, key=lambda pair: self.space.evaluate_policy(pair[0], center).value)

    def build_solution(self, policy: np.ndarray, worst: PolicyEvaluation) -> Solution:
        lower = self.space.compute_lower_bound(policy, worst, self.tolerance) - ROUNDING_MARGIN * (
            self.space.scale + abs(worst.value)
        )
        return Solution(policy, float(lower), worst.value, self.space, worst.model)
