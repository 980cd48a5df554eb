"""Kernels that are linear in a few parameters: linear mixtures, and Yang and Wang's linear MDPs."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import null_space

from cppo_torch.errors import InputError
from cppo_torch.exact.core import validation
from cppo_torch.exact.core.coverage import ZERO_THRESHOLD, compute_feature_condition
from cppo_torch.exact.core.mdp import FiniteMDP, Kernel
from cppo_torch.exact.interface import ModelClass
from cppo_torch.exact.models.discrete import count_transitions
from cppo_torch.exact.models.mixture_space import AffineKernels, MixtureSpace
from cppo_torch.exact.optimization.polytope import FEASIBILITY_TOLERANCE, Polytope

MAX_PARAMETERS = 64
MAX_FACES = 20_000


class LinearMixture(ModelClass):
    """The kernel is `psi[s, a, s'] @ theta`, for any `theta` that gives valid probabilities."""

    def __init__(self, rewards: ArrayLike, gamma: float, initial: ArrayLike, psi: ArrayLike) -> None:
        self.mdp = mdp = FiniteMDP(rewards, gamma, initial)
        validation.check_dense_size(mdp.states, mdp.actions)
        self.psi = validation.validate_floats("psi", psi, (mdp.states, mdp.actions, mdp.states, None))
        _check_size(mdp, self.psi.shape[-1])
        self.family = _parameterize_kernels(self.psi)

    def _fit(self, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike) -> MixtureSpace:
        return MixtureSpace(self.mdp, count_transitions(self.mdp, states, actions, next_states), self.family)


class Linear(LinearMixture):
    """Yang and Wang's linear MDP: the kernel is `mu[s'] @ M @ phi[s, a]`, and only the matrix M is unknown."""

    def __init__(self, rewards: ArrayLike, gamma: float, initial: ArrayLike, phi: ArrayLike, mu: ArrayLike) -> None:
        mdp = FiniteMDP(rewards, gamma, initial)
        self.phi = validation.validate_floats("phi", phi, (mdp.states, mdp.actions, None))
        mu = validation.validate_floats("mu", mu, (mdp.states, None))
        _check_size(mdp, self.phi.shape[-1] * mu.shape[-1])
        psi = np.einsum("ti,saj->satij", mu, self.phi).reshape(mdp.states, mdp.actions, mdp.states, -1)
        super().__init__(rewards, gamma, initial, psi)

    def _fit(self, states: ArrayLike, actions: ArrayLike, next_states: ArrayLike) -> LinearSpace:
        space = LinearSpace(self.mdp, count_transitions(self.mdp, states, actions, next_states), self.family)
        space.phi = self.phi
        return space


class LinearSpace(MixtureSpace):
    phi: np.ndarray

    def _compute_coefficient(self, policy: np.ndarray, occupancy: np.ndarray, truth: Kernel) -> float:
        return compute_feature_condition(self.phi, occupancy, self.data_fractions)


def _check_size(mdp: FiniteMDP, parameters: int) -> None:
    validation.check_limit("parameters", parameters, MAX_PARAMETERS)
    validation.check_dense_size(mdp.states, mdp.actions, parameters)


def _parameterize_kernels(psi: np.ndarray) -> AffineKernels:
    """Eliminate the constraints that rows sum to 1, and the null directions of `theta`."""
    sizes = np.abs(psi).max((0, 1, 2))
    psi = psi / np.where(sizes > 0, sizes, 1)
    sums = psi.sum(2).reshape(-1, psi.shape[-1])
    theta = np.linalg.lstsq(sums, np.ones(len(sums)), rcond=validation.PROBABILITY_TOLERANCE)[0]
    errors = np.abs(sums @ theta - 1).reshape(psi.shape[:2])
    if errors.max() > validation.PROBABILITY_TOLERANCE:
        state, action = np.unravel_index(errors.argmax(), errors.shape)
        raise InputError(
            f"no parameters make every row sum to 1; the largest error is at state {state}, action {action}"
        )
    nonzero = np.abs(psi).max(-1) > 0
    directions = null_space(np.linalg.qr(sums, mode="r"), rcond=validation.PROBABILITY_TOLERANCE)
    _, singular_values, right_vectors = np.linalg.svd(psi[nonzero] @ directions, full_matrices=False)
    if not (singular_values > 1e-8).any():
        raise InputError("the features leave no free parameter; use Finite for a single kernel")
    slopes = psi @ (directions @ right_vectors[singular_values > 1e-8].T / singular_values[singular_values > 1e-8])
    slopes[np.abs(slopes) < ZERO_THRESHOLD**1.3] = 0
    offset = psi @ theta
    norms = np.linalg.norm(slopes, axis=-1)
    faces = np.column_stack([-slopes[norms > 0], offset[norms > 0]]) / norms[norms > 0][:, None]
    faces = faces[np.unique(faces.round(10), axis=0, return_index=True)[1]]
    validation.check_limit("distinct entries that must stay non-negative", len(faces), MAX_FACES)
    valid = Polytope(faces[:, :-1], faces[:, -1])
    interior_point = valid.find_chebyshev_center()
    if interior_point is None or (offset[norms == 0] < -FEASIBILITY_TOLERANCE).any():
        raise InputError("no parameters make every entry of the kernel non-negative")
    return AffineKernels(
        offset + slopes @ interior_point, slopes, Polytope(valid.normals, valid.limits - valid.normals @ interior_point)
    )
