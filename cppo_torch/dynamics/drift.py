"""Estimate the part of the model's error that persists from one step to the next."""

import math

import torch
from torch import Tensor

from cppo_torch.dynamics.ensemble import CHUNK_SIZE, EnsembleDynamics
from cppo_torch.replay.offline_buffer import OfflineBuffer

MAX_PAIR_COUNT = 20_000  # of consecutive rows
MAX_Z_SCORE = 4.0  # the errors are heavy-tailed, and a few rows would otherwise decide the covariance


@torch.no_grad()
def estimate_drift_factor(dynamics: EnsembleDynamics, data: OfflineBuffer) -> Tensor:
    """Return F, [state, state], for which `randn @ F` has the lag-1 autocovariance of the state's z-scores.

    Negative eigenvalues, and what sampling error can add to the others, are removed. So white noise gives about 0.
    """
    is_pair = ~data.episode_end[:-1] & data.has_next_observation[:-1] & data.has_next_observation[1:]
    indices, state_size = is_pair.nonzero()[:, 0], data.state.shape[1]
    if not len(indices):
        return data.state.new_zeros(state_size, state_size)
    indices = indices[:: math.ceil(len(indices) / MAX_PAIR_COUNT)]
    current, following = (compute_z_scores(dynamics, data, rows) for rows in (indices, indices + 1))
    autocovariance = current.T @ following / len(indices)
    eigenvalues, eigenvectors = torch.linalg.eigh((autocovariance + autocovariance.T) / 2)
    # The largest eigenvalue that unit white noise gives, by Wigner's semicircle law.
    sampling_error = math.sqrt(2 * state_size / len(indices))
    return (eigenvalues - sampling_error).clamp(min=0).sqrt()[:, None] * eigenvectors.T


def compute_z_scores(dynamics: EnsembleDynamics, data: OfflineBuffer, indices: Tensor) -> Tensor:
    """Return the members' mean error at the rows `indices`, in fitted stds, [rows, state].

    It is 0 for the features that rollouts do not sample from a Gaussian.
    """
    z_scores = []
    for chunk in indices.split(CHUNK_SIZE):
        mean, log_variance, _ = dynamics(data.state[chunk], data.action[chunk])
        z_scores.append(((dynamics.standardize_targets(data, chunk) - mean) * (-0.5 * log_variance).exp()).mean(0))
    is_random = (dynamics.is_gaussian & (dynamics.target_std > 0))[:-1] & ~dynamics.is_counter
    return torch.cat(z_scores)[:, :-1].clamp(-MAX_Z_SCORE, MAX_Z_SCORE) * is_random
