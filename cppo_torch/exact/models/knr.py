"""Kernelized nonlinear regulators, with features that are constant on the cells of a grid."""

from collections.abc import Sequence
from functools import cached_property
from math import prod
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial.distance import cdist
from scipy.special import erf, ndtr

from cppo_torch.errors import InputError
from cppo_torch.exact.bounds.linearization import Linearization
from cppo_torch.exact.bounds.rectangular import compute_hull_values
from cppo_torch.exact.core import validation
from cppo_torch.exact.core.coverage import compute_feature_condition
from cppo_torch.exact.core.mdp import FiniteMDP, Kernel, SparseKernel
from cppo_torch.exact.interface import ModelClass, PolicyEvaluation
from cppo_torch.exact.models.discrete import DiscreteSpace, compute_pair_indices, compute_row_products
from cppo_torch.exact.models.ridge import RidgeSpace

MAX_FEATURES = 2048
# The mean of a function of span one under N(m, I) has second derivatives in m of at most twice this.
GAUSSIAN_CURVATURE = np.exp(-0.5) / np.sqrt(2 * np.pi)


class KNR(ModelClass):
    """The next state, a real vector, is `N(W phi[cell, action], sigma^2 I)`, with `||W||_2 <= weight_bound`.

    `edges[k]` splits axis k into `len(edges[k]) + 1` intervals, the outer two unbounded. Cells are in C order.
    Features, rewards and policies depend on the state through its cell alone. The cells then form a Markov chain whose
    kernel is known in closed form, so values carry no discretisation error.
    """

    def __init__(
        self,
        rewards: ArrayLike,
        gamma: float,
        initial: ArrayLike,
        phi: ArrayLike,
        edges: Sequence[ArrayLike],
        sigma: float,
        weight_bound: float,
    ) -> None:
        self.mdp = mdp = FiniteMDP(rewards, gamma, initial)
        validation.check_dense_size(mdp.states, mdp.actions)
        self.phi = validation.validate_floats("phi", phi, (mdp.states, mdp.actions, None)).reshape(mdp.rewards.size, -1)
        validation.check_limit("features", self.phi.shape[1], MAX_FEATURES)
        self.edges = [
            validation.validate_floats(f"edges[{k}]", edges[k], (None,))
            for k in range(validation.get_length("edges", edges))
        ]
        for axis, axis_edges in enumerate(self.edges):
            if (np.diff(axis_edges) <= 0).any():
                raise InputError(
                    f"edges[{axis}] must increase; it does not after entry {np.argmax(np.diff(axis_edges) <= 0)}"
                )
        self.shape = [len(axis_edges) + 1 for axis_edges in self.edges]
        if prod(self.shape) != mdp.states:
            raise InputError(f"edges make {prod(self.shape)} cells, but rewards has {mdp.states} rows")
        self.sigma = validation.validate_number("sigma", sigma, 0)
        self.weight_bound = validation.validate_number("weight_bound", weight_bound, 0)

    def cells(self, states: ArrayLike) -> np.ndarray:
        """Return the cell index, which is the row of `rewards` and of a policy, of each of `states[n, dimension]`."""
        points = validation.validate_floats("states", states, (None, len(self.edges)))
        cells = tuple(map(np.searchsorted, self.edges, points.T, strict=True))
        return np.asarray(np.ravel_multi_index(cells, self.shape))

    def compute_z_scores(self, weights: np.ndarray) -> list[np.ndarray]:
        """Return, for each axis, the z-score of each edge under each pair's Gaussian, [pairs, edges]."""
        means = weights @ self.phi.T
        return [(axis_edges - mean[:, None]) / self.sigma for axis_edges, mean in zip(self.edges, means, strict=True)]

    def build_kernel(self, weights: np.ndarray) -> np.ndarray:
        """Return the kernel [s, a, s'] over cells."""
        return compute_row_products(map(_compute_interval_masses, self.compute_z_scores(weights))).reshape(
            *self.mdp.rewards.shape, -1
        )

    def _fit(self, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike) -> KNRSpace:
        pairs = compute_pair_indices(self.mdp, self.cells(states), actions)
        return KNRSpace(
            self, pairs, validation.validate_floats("next_states", next_states, (len(pairs), len(self.edges)))
        )


class KNRSpace(RidgeSpace, DiscreteSpace):
    def __init__(self, model_class: KNR, pairs: np.ndarray, next_states: np.ndarray) -> None:
        super().__init__(model_class.mdp, pairs)
        self.model_class, self.phi = model_class, model_class.phi
        sums = np.array([np.bincount(pairs, axis, len(self.phi)) for axis in next_states.T])
        gram = (self.phi.T * self.pair_counts.ravel()) @ self.phi
        self.fit_ridge(gram, sums @ self.phi, len(pairs), model_class.sigma, model_class.weight_bound)

    @cached_property
    def shift_factors(self) -> np.ndarray:
        """A member shifts a pair's mean by `sigma * U @ shift_factors[pair]`, for some U with `

        U

        _2 <= 1`.
        """
        return self.phi @ self.whitening * self.radius / self.sigma

    @property
    def mass_limits(self) -> np.ndarray:
        return erf(np.linalg.norm(self.shift_factors, axis=1) / np.sqrt(8))

    def build_kernel(self, model: np.ndarray) -> np.ndarray:
        return self.model_class.build_kernel(model)

    def validate_model(self, model: Any) -> np.ndarray:
        return self.build_kernel(self.validate_weights(model))

    def export_model(self, model: np.ndarray) -> np.ndarray:
        return model

    def _compute_coefficient(self, policy: np.ndarray, occupancy: np.ndarray, truth: Kernel) -> float:
        return compute_feature_condition(self.phi, occupancy, self.data_fractions)

    def _compute_mean_gradients(self, weights: np.ndarray, values: np.ndarray) -> np.ndarray:
        """Return the gradient of each pair's expected next value with respect to its mean, [dimension, pairs]."""
        scores = self.model_class.compute_z_scores(weights)
        masses = [_compute_interval_masses(score) for score in scores]
        slopes = []
        for axis, score in enumerate(scores):
            mass_gradients = -np.diff(np.exp(-(score**2) / 2), prepend=0, append=0) / (np.sqrt(2 * np.pi) * self.sigma)
            slopes.append(compute_row_products([*masses[:axis], mass_gradients, *masses[axis + 1 :]]) @ values)
        return np.array(slopes)

    def compute_weight_gradient(self, policy: np.ndarray, evaluation: PolicyEvaluation) -> np.ndarray:
        slopes = self._compute_mean_gradients(evaluation.model, evaluation.detail.values)
        return (slopes * self.compute_occupancy_weights(policy, evaluation.detail.visitation)) @ self.phi

    def compute_lower_bound(self, policy: np.ndarray, worst: PolicyEvaluation, tolerance: float) -> float:
        """Return the maximum of the rectangular hull bound and the linearization bound at the MLE."""
        mdp, kernel, mass_limits = self.mdp, self.build_kernel(self.center), self.mass_limits
        linearization = Linearization(mdp, kernel, policy)
        curvature, shifts = GAUSSIAN_CURVATURE * linearization.span, np.linalg.norm(self.shift_factors, axis=1)
        slopes = np.linalg.norm(self._compute_mean_gradients(self.center, linearization.values), axis=0) * self.sigma
        changes = np.minimum(slopes * shifts + curvature * shifts**2, mass_limits * linearization.span)
        predicted_change, _ = self._solve_linearization(policy, self.evaluate_policy(policy, self.center))
        spectrum = np.linalg.eigvalsh(
            (self.shift_factors.T * linearization.occupancy_weights.clip(min=0)) @ self.shift_factors
        )
        squared_shifts = spectrum[-len(self.center) :].sum()  # U has at most this rank
        min_change = max(
            -predicted_change - curvature * squared_shifts, -np.abs(linearization.occupancy_weights) @ changes
        )
        return max(
            float(mdp.initial @ compute_hull_values(mdp, SparseKernel.from_dense(kernel), mass_limits, policy)),
            linearization.compute_lower_bound(lambda weights: np.abs(weights) @ mass_limits, min_change, changes),
        )


def _compute_interval_masses(scores: np.ndarray) -> np.ndarray:
    return np.diff(ndtr(scores), prepend=0, append=1)


def rkhs_features(points: ArrayLike, length_scale: float) -> np.ndarray:
    """Features [s, a, d] whose inner products are the Gaussian kernel between `points[s, a, :]`.

    They represent every function of the kernel's infinite-dimensional RKHS on those points, with `||W||` its norm.
    Eigenvalues below rounding are dropped.
    """
    points = validation.validate_floats("points", points, (None, None, None))
    flat = points.reshape(-1, points.shape[-1]) / validation.validate_number("length_scale", length_scale, 0)
    validation.check_limit("points", len(flat), 2 * MAX_FEATURES)
    eigenvalues, eigenvectors = np.linalg.eigh(np.exp(-cdist(flat, flat, "sqeuclidean") / 2))
    significant = eigenvalues > 1e-12 * eigenvalues[-1]
    return (eigenvectors[:, significant] * np.sqrt(eigenvalues[significant])).reshape(*points.shape[:2], -1)
