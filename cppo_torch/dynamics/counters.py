"""Find counters: state features, such as an odometer or a clock, that only accumulate and affect nothing else."""

import math

import torch
from torch import Tensor

from cppo_torch.dynamics.ensemble import CHUNK_SIZE, EnsembleDynamics
from cppo_torch.dynamics.structure import compute_targets
from cppo_torch.replay.offline_buffer import OfflineBuffer

MIN_MONOTONIC_RATIO = 0.99  # of the steps, in which the feature moves in one direction
MAX_SENSITIVITY = 0.08  # the RMS change of any predicted target when the feature is permuted, in that target's stds


@torch.no_grad()
def find_counters(data: OfflineBuffer, dynamics: EnsembleDynamics) -> Tensor:
    """Return a mask [state] of the counters.

    There are none if episodes can terminate or the user supplies a reward function or limits, since those can depend
    on a feature where the model's predictions do not.
    """
    is_counter = torch.zeros(data.state.shape[1], dtype=torch.bool, device=data.device)
    if data.can_terminate or data.has_unbounded_rewards:
        return is_counter
    monotonic_rows = torch.maximum((data.next_state > data.state).sum(0), (data.next_state < data.state).sum(0))
    stride = math.ceil(len(data) / CHUNK_SIZE)
    state, action = data.state[::stride], data.action[::stride]
    order = torch.randperm(len(state), generator=torch.Generator().manual_seed(0)).to(data.device)
    targets = compute_targets(data, torch.arange(0, len(data), stride, device=data.device))

    def predict_targets(state: Tensor) -> Tensor:
        return dynamics.predict_transition(state, action).mean.mean(0) - torch.nn.functional.pad(state, (0, 1))

    for index in (monotonic_rows >= MIN_MONOTONIC_RATIO * len(data)).nonzero()[:, 0].tolist():
        permuted = state.clone()
        permuted[:, index] = state[order, index]
        change = (predict_targets(permuted) - predict_targets(state)).square().mean(0).sqrt()
        is_counter[index] = (change <= MAX_SENSITIVITY * targets.std(0) + 1e-5).all()
    return is_counter
