"""The penalty that keeps a policy within `state_limits`, with a margin that follows the model's error."""

import math

import torch
from torch import Tensor, nn

from cppo_torch.data.spec import Spec
from cppo_torch.errors import InputError
from cppo_torch.nn.normalization import MEAN_NORMALIZED_REWARD, Normalizer

MARGIN_STDS = 3.0  # of the model's one-step prediction
MIN_MARGIN = 0.05  # in stds of the feature over the dataset
PENALTY_WEIGHT = 2.0  # the penalty at the limit, as a multiple of the dataset's reward range


class StateLimits(nn.Module):
    """The buffers are [limited features], in normalized units."""

    indices: Tensor
    low: Tensor
    high: Tensor
    margin: Tensor

    def __init__(self, spec: Spec, normalizer: Normalizer, rewards: Tensor) -> None:
        super().__init__()
        limits = [limit for limit in spec.state_limits if normalizer.std[limit[0]] > 0]  # a constant cannot move
        self.names = [spec.observation_names[index] for index, _, _ in limits]
        self.weight = PENALTY_WEIGHT * max(float(rewards.max() - rewards.min()), MEAN_NORMALIZED_REWARD)
        indices = torch.tensor([limit[0] for limit in limits], dtype=torch.int64, device=rewards.device)
        self.units = normalizer.std[indices].tolist()
        self.register_buffer("indices", indices, persistent=False)
        for name, position, default in (("low", 1, -math.inf), ("high", 2, math.inf)):
            values = normalizer.mean.new_tensor(
                [default if item[position] is None else item[position] for item in limits]
            )
            normalized = (values - normalizer.mean[indices]) / normalizer.std[indices]
            self.register_buffer(name, normalized.float(), persistent=False)
        self.register_buffer("margin", torch.full_like(self.low, MIN_MARGIN))

    def fit_margin(self, prediction_std: Tensor, states: Tensor) -> None:
        """Set the margin from `prediction_std`, [state]. Raise if that leaves none of the dataset's `states`."""
        self.margin.copy_((MARGIN_STDS * prediction_std[self.indices]).clamp(min=MIN_MARGIN))
        if (self.compute_excess(states) > -self.margin).any(-1).all():
            margins = zip(self.names, self.margin.tolist(), self.units, strict=True)
            listed = ", ".join(f"{margin * unit:.3g} for {name}" for name, margin, unit in margins)
            raise InputError(
                f"no row is within state_limits by the margin that the model's error requires ({listed}). "
                "Widen the limits, or log the plant within them"
            )

    def compute_excess(self, state: Tensor) -> Tensor:
        """Return the signed distance beyond each limit, [..., limited features], of `state` [..., state]."""
        values = state[..., self.indices]
        return torch.maximum(values - self.high, self.low - values)

    def is_violated(self, state: Tensor) -> Tensor:
        return (self.compute_excess(state) > 0).any(-1)

    def compute_penalty(self, state: Tensor) -> Tensor:
        """Return `weight * sum(min(d, 1) + log(max(d, 1)))`, where d is the depth into the margin, 1 at the limit."""
        depth = (self.compute_excess(state) / self.margin + 1).clamp(min=0)
        return self.weight * (depth.clamp(max=1) + depth.clamp(min=1).log()).sum(-1)
