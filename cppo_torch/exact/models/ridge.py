"""Ridge regression with Gaussian noise and its confidence ellipsoid, shared by KNR and LQR."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np

from cppo_torch.exact.core import validation
from cppo_torch.exact.interface import PolicyEvaluation, VersionSpace
from cppo_torch.exact.optimization.frank_wolfe import run_frank_wolfe

RANDOM_START_COUNT = 3


class RidgeSpace(VersionSpace):
    """The next state is `N(W phi, sigma^2 I)`, and a model is its weights W, [state dimension, features].

    The version space is `

    (W - MLE) gram^(1/2)

    _2 <= radius`. Gaussians at Mahalanobis distance D have a squared L1 distance of at most `(2 / pi) D^2`, so `xi = (2
    / pi) radius^2 / (n sigma^2)` has the units of the other classes.
    """

    def fit_ridge(self, gram: np.ndarray, moments: np.ndarray, n: int, sigma: float, weight_bound: float) -> None:
        """Fit from the sums of `phi phi'` and of `next_state phi'`. The ridge adds at most `sigma` to the radius."""
        self.n, self.sigma, self.covariance = n, sigma, gram / n
        ridge = (sigma / weight_bound) ** 2
        eigenvalues, eigenvectors = np.linalg.eigh(gram)
        eigenvalues = eigenvalues.clip(min=0)
        self.information = float(np.log1p(eigenvalues / ridge).sum())  # depends on the rank, not the dimension
        self.whitening, self.gram_sqrt = (
            (eigenvectors * (eigenvalues + ridge) ** power) @ eigenvectors.T for power in (-0.5, 0.5)
        )
        self.center = moments @ self.whitening @ self.whitening

    @abstractmethod
    def compute_weight_gradient(self, policy: np.ndarray, evaluation: PolicyEvaluation) -> np.ndarray:
        """Return the gradient of the value with respect to W."""

    @property
    def radius(self) -> float:
        return float(self.sigma * np.sqrt(np.pi / 2 * self.n * self.xi))

    def _convert_radius_to_xi(self, radius: float) -> float:
        return float(2 / np.pi * (radius / self.sigma) ** 2 / self.n)

    def compute_textbook_radius(self, delta: float) -> float:
        """Return the self-normalized bound of Abbasi-Yadkori et al., which also holds for trajectory data."""
        return self._convert_radius_to_xi(
            self.sigma * (np.sqrt(len(self.center) * self.information + 2 * np.log(1 / delta)) + 1)
        )

    def validate_weights(self, model: Any) -> np.ndarray:
        return validation.validate_floats("model", model, self.center.shape)

    def distance(self, model: Any) -> float:
        return self._convert_radius_to_xi(
            float(np.linalg.norm((self.validate_weights(model) - self.center) @ self.gram_sqrt, 2))
        )

    def minimize_linear(self, costs: np.ndarray) -> np.ndarray:
        """Return the member that minimizes `<costs, W>`. The polar factor attains the spectral norm's dual."""
        left, _, right = np.linalg.svd(costs @ self.whitening, full_matrices=False)
        return self.center - self.radius * left @ right @ self.whitening

    def get_initial_models(self, policy: np.ndarray) -> list[np.ndarray]:
        costs = np.random.default_rng(0).normal(size=(RANDOM_START_COUNT, *self.center.shape))
        return [self.center, *(self.minimize_linear(cost @ self.gram_sqrt) for cost in costs)]

    def minimize_value(self, policy: np.ndarray, start: PolicyEvaluation, tolerance: float) -> PolicyEvaluation:
        return run_frank_wolfe(self, self._solve_linearization, policy, start, tolerance)

    def _solve_linearization(
        self, policy: np.ndarray, current: PolicyEvaluation
    ) -> tuple[float, Callable[[float], np.ndarray]]:
        gradient = self.compute_weight_gradient(policy, current)
        step = self.minimize_linear(gradient) - current.model
        return -float(np.vdot(gradient, step)), lambda step_size: current.model + step_size * step

    def sample_posterior(self, rng: np.random.Generator) -> np.ndarray:
        """The prior has independent entries `N(0, weight_bound^2)`; ridge regression is its posterior mean."""
        return self.center + self.sigma * rng.normal(size=self.center.shape) @ self.whitening
