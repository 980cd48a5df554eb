"""A ring buffer of model rollouts."""

import torch
from torch import Tensor, nn

from cppo_torch.config.training import RolloutConfig


class ModelBuffer(nn.Module):
    """Holds the packed n-step transitions of the latest `retained_batches` rollout batches."""

    transitions: Tensor  # [retained_batches, length * batch_size, packed]

    def __init__(self, settings: RolloutConfig, state_size: int, action_size: int) -> None:
        super().__init__()
        shape = settings.retained_batches, settings.length * settings.rollout_count, 2 * state_size + action_size + 2
        self.register_buffer("transitions", torch.zeros(shape))

    def store_rollouts(self, iteration: int, packed: Tensor) -> None:
        """Store the rollout batch of `iteration`, counted from 0, over the oldest one."""
        self.transitions[iteration % len(self.transitions)] = packed

    def sample_batches(self, batch_count: int, batch_size: int, iteration: int) -> Tensor:
        """Return [batch_count, batch_size, packed], sampled uniformly from the rollouts stored up to `iteration`."""
        stored = self.transitions[: iteration + 1].flatten(0, 1)
        indices = torch.randint(len(stored), (batch_count * batch_size,), device=stored.device)
        return stored.index_select(0, indices).unflatten(0, (batch_count, batch_size))
