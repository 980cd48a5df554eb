"""The model's multi-step error and calibration on the holdout rows."""

from statistics import NormalDist

import torch
from torch import Tensor

from cppo_torch.dynamics.ensemble import EnsembleDynamics
from cppo_torch.dynamics.sampling import sample_transition
from cppo_torch.replay.offline_buffer import OfflineBuffer
from cppo_torch.replay.returns import get_n_step_indices

PREDICTION_HORIZONS = (1, 5, 20)  # in steps
MAX_SEGMENT_COUNT = 100
SAMPLES_PER_MEMBER = 4
Z_SCORE = NormalDist().inv_cdf(0.95)  # of a two-sided 90% interval


@torch.no_grad()
def simulate_open_loop(dynamics: EnsembleDynamics, data: OfflineBuffer, indices: Tensor) -> Tensor:
    """Return next states [steps, samples, segments, state] under the actions at `indices`, [steps, segments]."""
    sample_count = SAMPLES_PER_MEMBER * dynamics.net.ensemble_size
    state, states = data.state[indices[0]].repeat_interleave(sample_count, 0), []
    for step_indices in indices:
        action = data.action[step_indices].repeat_interleave(sample_count, 0)
        state = sample_transition(dynamics, dynamics.predict_transition(state, action)).next_state
        state = data.replay_exogenous(state, step_indices.repeat_interleave(sample_count))
        states.append(state.unflatten(0, (-1, sample_count)).transpose(0, 1))
    return torch.stack(states)


def compute_model_diagnostics(
    holdout_model: EnsembleDynamics, data: OfflineBuffer, holdout_mask: Tensor
) -> dict[str, dict[str, float]]:
    """Return, for each prediction horizon, the MSE of the normalized state and the coverage of its 90% intervals."""
    segment_end = data.episode_end | ~holdout_mask.roll(-1)
    indices, valid_mask = get_n_step_indices(segment_end, holdout_mask.nonzero()[:, 0], PREDICTION_HORIZONS[-1])
    tie_breaker = torch.rand(valid_mask.shape[1], device=data.device)
    longest = (valid_mask.sum(0) + tie_breaker).argsort(descending=True)[:MAX_SEGMENT_COUNT]
    indices, valid_mask = indices[:, longest], valid_mask[:, longest]
    std, mean = torch.std_mean(simulate_open_loop(holdout_model, data, indices[: int(valid_mask.sum(0).max())]), 1)
    feature_mask = data.normalizer.is_current & ~data.normalizer.is_exogenous & (data.normalizer.std > 0)
    mse, coverage = {}, {}
    for horizon in (horizon for horizon in PREDICTION_HORIZONS if horizon <= len(mean) and feature_mask.any()):
        step = horizon - 1
        error = (mean[step] - data.next_state[indices[step]])[valid_mask[step]][:, feature_mask]
        half_width = Z_SCORE * std[step][valid_mask[step]][:, feature_mask]
        mse[str(horizon)] = float(error.square().mean())
        coverage[str(horizon)] = float((error.abs() <= half_width).float().mean())
    return {"state_error": mse, "calibration": coverage}
