"""MOReL (Kidambi et al., 2020): halt where the discrepancy between two members exceeds a threshold."""

import torch
from torch import Tensor

from cppo_torch.algos import MOReL
from cppo_torch.algos.base import Method, TrainingComponents
from cppo_torch.dynamics.ensemble import DynamicsPrediction
from cppo_torch.errors import InputError


def compute_discrepancy(prediction: DynamicsPrediction) -> Tensor:
    """Return the maximum Euclidean distance between two members' mean next states, [batch]."""
    next_states = prediction.mean[..., :-1]
    return (next_states[:, None] - next_states[None]).norm(dim=-1).amax((0, 1))


class MOReLMethod(Method):
    threshold: Tensor

    def __init__(self, parts: TrainingComponents, settings: MOReL) -> None:
        super().__init__(parts, settings)
        if settings.quantile is not None and settings.max_fraction is not None:
            raise InputError("algo.quantile and algo.max_fraction both define the halting threshold; set only one")
        self.register_buffer("threshold", torch.zeros(()))

    def start(self) -> None:
        discrepancies = self.parts.dynamics.map_predictions(self.parts.data, compute_discrepancy)
        if self.settings.quantile is not None:
            self.threshold.copy_(discrepancies.quantile(self.settings.quantile))
        elif self.settings.max_fraction is not None:
            self.threshold.copy_(self.settings.max_fraction * discrepancies.max())
        else:
            std, mean = torch.std_mean(discrepancies)
            self.threshold.copy_(mean + self.settings.deviations * std)

    def halt(self, forecast: DynamicsPrediction) -> Tensor:
        return (compute_discrepancy(forecast) > self.threshold).float()

    def penalty(self, forecast: DynamicsPrediction) -> Tensor:
        return self.halt(forecast) * (self.settings.halt_cost / self.parts.data.rewards.unit)
