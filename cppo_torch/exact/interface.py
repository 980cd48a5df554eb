"""The interface between the max-min solver and a model class."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from cppo_torch.errors import InputError
from cppo_torch.exact.core import validation
from cppo_torch.exact.core.mdp import FiniteMDP


class PolicyEvaluation(NamedTuple):
    """A policy's value and gradient in one model."""

    model: Any  # in the version space's internal parameterization
    value: float
    gradient: np.ndarray  # of the value with respect to the policy
    metric: np.ndarray  # positive; `gradient / metric` is the natural direction of ascent
    detail: Any  # intermediate results, specific to the version space


class ModelClass(ABC):
    """A set of transition models, with known rewards, discount and initial distribution."""

    mdp: FiniteMDP  # only in classes with finitely many states

    @abstractmethod
    def _fit(self, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike) -> VersionSpace:
        """Validate the transitions and estimate the model."""

    def fit(
        self,
        states: ArrayLike,
        actions: ArrayLike,
        next_states: ArrayLike,
        xi: float | str = "textbook",
        delta: float = 0.05,
    ) -> VersionSpace:
        """Return the models within `xi` of the MLE. A named radius has the nominal confidence level `1 - delta`."""
        delta = validation.validate_number("delta", delta, 0, 1)
        if isinstance(xi, str) and xi not in ("textbook", "calibrated"):
            raise InputError(f"xi is {xi!r}; it must be a number, 'textbook' or 'calibrated'")
        space = self._fit(states, actions, next_states)
        if isinstance(xi, str):
            xi = space.compute_textbook_radius(delta) if xi == "textbook" else space.compute_calibrated_radius(delta)
        space.xi = validation.validate_number("xi", xi, 0, allow_low=True)
        return space


class VersionSpace(ABC):
    """The models of a class that are within `xi` of the MLE. `ModelClass.fit` sets `xi`, once."""

    n: int  # the number of transitions
    xi: float
    center: Any  # the MLE, in the internal parameterization

    @property
    @abstractmethod
    def scale(self) -> float:
        """The scale of values, to which tolerances are relative."""

    @abstractmethod
    def compute_textbook_radius(self, delta: float) -> float: ...

    def compute_calibrated_radius(self, delta: float) -> float:
        raise InputError("xi='calibrated' requires a tabular, factored, finite or low-rank class; use 'textbook'")

    def get_radius_caveat(self, name: str) -> str | None:
        """Return why the confidence level of the radius `name` is not a theorem, or None if it is one."""
        return None if name == "textbook" else "its level is empirical"

    @abstractmethod
    def distance(self, model: Any) -> float:
        """Return the distance from the MLE to `model`, in the format of `export_model` and the units of `xi`."""

    @abstractmethod
    def coverage(self, policy: ArrayLike, truth: Any = None) -> float:
        """Return the class's coverage coefficient of `policy`, in the model `truth` or else in the MLE."""

    @abstractmethod
    def compute_usage(self, policy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weight of each state-action pair or feature under `policy` in the MLE, and under the data."""

    @abstractmethod
    def compute_optimal_policy(self, model: Any) -> np.ndarray:
        """Return the optimal policy in `model`, which has the format of `export_model`."""

    @abstractmethod
    def value(self, policy: ArrayLike, model: Any) -> float:
        """Return the value of `policy` in `model`, which has the format of `export_model`."""

    @abstractmethod
    def validate_policy(self, policy: ArrayLike) -> np.ndarray: ...

    @abstractmethod
    def mle_policy(self) -> np.ndarray:
        """Return the optimal policy in the MLE."""

    @abstractmethod
    def get_initial_policies(self) -> list[np.ndarray]:
        """Return the starting points of the policy search."""

    @abstractmethod
    def evaluate_policy(
        self, policy: np.ndarray, model: Any, warm_start: PolicyEvaluation | None = None
    ) -> PolicyEvaluation: ...

    @abstractmethod
    def minimize_value(self, policy: np.ndarray, start: PolicyEvaluation, tolerance: float) -> PolicyEvaluation:
        """Return a local minimum of the value of `policy` over the version space, starting from `start`."""

    @abstractmethod
    def compute_lower_bound(self, policy: np.ndarray, worst: PolicyEvaluation, tolerance: float) -> float:
        """Return a lower bound on the value of `policy` in every member, or `-inf`.

        Refinement may stop once the bound is within `tolerance` of `worst.value`.
        """

    def get_initial_models(self, policy: np.ndarray) -> list[Any]:
        """Return members from which `minimize_value` may reach different local minima."""
        return [self.center]

    def project_policy(self, policy: np.ndarray) -> np.ndarray:
        """Return the Euclidean projection of `policy` onto the valid policies."""
        return policy

    def export_model(self, model: Any) -> np.ndarray:
        """Convert `model` to the public format: a kernel [s, a, s'], or the weights of a Gaussian model."""
        return model

    def sample_posterior(self, rng: np.random.Generator) -> Any:
        """Return a model sampled from the posterior."""
        raise InputError("posterior sampling requires a Tabular, KNR or LQR class")

    @abstractmethod
    def run_natural_gradient(self, models: Iterable[Any], steps: int) -> np.ndarray:
        """Return the policy after one natural policy gradient step in each of the `steps` models."""

    @cached_property
    def mle(self) -> np.ndarray:
        return self.export_model(self.center)

    def contains(self, model: Any) -> bool:
        """Return whether `model`, which must belong to the class, is in the version space."""
        return self.distance(model) <= self.xi * (1 + 1e-8) + 1e-14
