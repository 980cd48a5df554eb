"""The noise of logged transitions, inferred through the model, so that another policy can meet the same noise."""

from typing import NamedTuple

import torch
from torch import Tensor

from cppo_torch.dynamics.ensemble import DynamicsPrediction, EnsembleDynamics
from cppo_torch.replay.offline_buffer import OfflineBuffer


class Disturbances(NamedTuple):
    """The random inputs with which the model reproduces logged transitions. The first axes are [steps, episodes]."""

    noise: Tensor  # [..., outcome]: the residual, in units of the predicted std
    jump_threshold: Tensor  # [..., jump features]: a feature jumps if its predicted probability exceeds this
    jump_noise: Tensor  # [..., jump features]: the standardized size of that jump


@torch.no_grad()
def infer_disturbances(
    dynamics: EnsembleDynamics, data: OfflineBuffer, rows: Tensor, member_offset: int = 0
) -> Disturbances:
    """Return the disturbances of `rows`, [steps, episodes]. Member `k + member_offset` infers the k-th part of them."""
    step_count, ensemble_size = len(rows), dynamics.net.ensemble_size
    member_rows = rows.T.unflatten(0, (ensemble_size, -1)).roll(member_offset, 0)
    chunks = [infer_row_disturbances(dynamics, data, indices.flatten()) for indices in member_rows.unbind(1)]

    def restore_layout(parts: tuple[Tensor, ...]) -> Tensor:
        stacked = torch.stack([part.unflatten(0, (ensemble_size, step_count)) for part in parts], 1)
        return stacked.roll(-member_offset, 0).flatten(0, 1).transpose(0, 1)

    return Disturbances(*map(restore_layout, zip(*chunks, strict=True)))


def infer_row_disturbances(dynamics: EnsembleDynamics, data: OfflineBuffer, indices: Tensor) -> Disturbances:
    state, next_state = data.state[indices], data.next_state[indices]
    prediction = dynamics.predict_split_batch(state, data.action[indices])
    next_state = torch.where(data.has_next_observation[indices, None], next_state, prediction.mean[0, :, :-1])
    residual = torch.cat([next_state, data.reward[indices, None]], -1) - prediction.mean[0]
    std = dynamics.get_noise_std(prediction.std[0], "fitted")
    noise = torch.where(std > 0, residual / std, 0)
    if prediction.jumps is None:
        return Disturbances(noise, noise[:, :0], noise[:, :0])
    probability, jump_mean, jump_std = (values[0] for values in prediction.jumps)
    change, uniform = (next_state - state)[:, dynamics.jump_indices], torch.rand_like(probability)
    has_jumped = change != 0
    threshold = torch.where(has_jumped, uniform * probability, probability + uniform * (1 - probability))
    jump_noise = torch.where(has_jumped & (jump_std > 0), (change - jump_mean) / jump_std, torch.randn_like(change))
    return Disturbances(noise, threshold, jump_noise)


def apply_disturbances(
    dynamics: EnsembleDynamics, prediction: DynamicsPrediction, disturbances: Disturbances
) -> tuple[Tensor, Tensor]:
    """Return the next state and the reward of a split batch's `prediction`, under one disturbance for each row."""
    outcome = torch.addcmul(prediction.mean[0], dynamics.get_noise_std(prediction.std[0], "fitted"), disturbances.noise)
    if prediction.jumps is not None:
        probability, jump_mean, jump_std = (values[0] for values in prediction.jumps)
        change = torch.addcmul(jump_mean, jump_std, disturbances.jump_noise)
        indices = dynamics.jump_indices
        outcome[:, indices] = prediction.state[:, indices] + change * (disturbances.jump_threshold < probability)
    return dynamics.clip_outcome(outcome)
