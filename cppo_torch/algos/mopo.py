"""MOPO (Yu et al., 2020): subtract the norm of the predicted std from each model reward."""

import torch
from torch import Tensor

from cppo_torch.algos import MOPO
from cppo_torch.algos.base import Method, TrainingComponents
from cppo_torch.dynamics.ensemble import DynamicsPrediction


class MOPOMethod(Method):
    def __init__(self, parts: TrainingComponents, settings: MOPO) -> None:
        super().__init__(parts, settings)
        state_std = parts.data.normalizer.std
        self.outcome_scale = torch.cat([state_std / parts.data.rewards.unit, state_std.new_ones(1)]).float()

    def penalty(self, forecast: DynamicsPrediction) -> Tensor:
        """Return `weight * max_i ||std_i||` over the members, with the std in the dataset's units, as in the paper."""
        return self.settings.weight * (forecast.std * self.outcome_scale).norm(dim=-1).amax(0)
