"""Action-value networks."""

import torch
from torch import Tensor, nn

from cppo_torch.nn.ensemble_mlp import EnsembleMLP
from cppo_torch.nn.normalization import Normalizer


class Critic(nn.Module):
    """An ensemble of Q-networks. For discrete actions, each has one output per action."""

    def __init__(self, normalizer: Normalizer, num_critics: int, hidden_sizes: list[int], dtype: torch.dtype) -> None:
        super().__init__()
        self.discrete = normalizer.discrete
        state_size, action_size = normalizer.state_size, normalizer.action_size
        input_size, output_size = (state_size, action_size) if self.discrete else (state_size + action_size, 1)
        self.net = EnsembleMLP(num_critics, [input_size, *hidden_sizes, output_size], "layer_norm", dtype)

    def forward(self, state: Tensor, action: Tensor, frozen: bool = False) -> Tensor:
        """Map [batch, state] and [batch, action] to Q-values [critics, batch]. `frozen` detaches the parameters."""
        if self.discrete:
            return (self.net(state, frozen) * action).sum(-1)
        return self.net(torch.cat([state, action], -1), frozen)[..., 0]
