"""Measure the model's error on the data itself, by predicting the returns of logged episodes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from cppo_torch.agent.pretraining import clone_behavior
from cppo_torch.evaluation.offline.estimates import Estimate
from cppo_torch.evaluation.offline.returns import ReturnDefinition
from cppo_torch.evaluation.offline.rollouts import ModelEpisodes
from cppo_torch.evaluation.offline.starts import EpisodeSample
from cppo_torch.nn.actors import build_actor, encode_argmax
from cppo_torch.nn.optimizers import SupervisedSettings
from cppo_torch.replay.offline_buffer import OfflineBuffer

CLONE_HIDDEN_SIZES, CLONE_BATCH_SIZE = [128, 128], 256
CLONE_SETTINGS = SupervisedSettings("soap", 3e-3)
RESOLUTION_FACTOR = 2.0  # on the standard error of the dataset's mean reward


class ReplayedBehavior:
    """A clone of the behavior policy plus each logged action's residual. In a logged state, it repeats the action."""

    def __init__(self, data: OfflineBuffer, step_count: int, dtype: torch.dtype) -> None:
        self.data = data
        self.clone = build_actor(data.normalizer, CLONE_HIDDEN_SIZES, dtype, limit_change=False).to(data.device)
        clone_behavior(self.clone, data, data.sample_indices(step_count, CLONE_BATCH_SIZE), CLONE_SETTINGS)

    def __call__(self, state: Tensor, rows: Tensor) -> Tensor:
        current, logged = self.clone.get_mean_action(torch.cat([state, self.data.state[rows]])).chunk(2)
        action = self.data.action[rows] + current - logged
        return encode_argmax(action) if self.data.normalizer.discrete else action.clamp(-1, 1)


class ReturnError(NamedTuple):
    """The model's error in the value of the logged behavior, in the user's units."""

    bias: Estimate  # predicted minus logged returns
    resolution: float  # the smallest difference in value that the dataset's size can resolve

    @property
    def total(self) -> float:
        return math.hypot(self.bias.mean, self.bias.standard_error, self.resolution)

    @property
    def significant_bias(self) -> float:
        """The part of the bias that sampling error does not explain."""
        return max(abs(self.bias.mean) - self.bias.margin, 0.0)


def measure_return_error(
    episodes: ModelEpisodes, sample: EpisodeSample, data: OfflineBuffer, definition: ReturnDefinition
) -> ReturnError:
    """Compare the `episodes` of `ReplayedBehavior` with the logged ones, each up to its truncation."""
    discounts = torch.tensor(definition.discounts, device=data.device)[:, None]
    absorbing_reward = definition.rewards.sum_absorbing_rewards(1.0)
    logged = discounts * torch.where(sample.is_logged, data.reward[sample.rows], absorbing_reward)
    is_compared = sample.is_logged | sample.is_terminated
    predicted = episodes.discounted_reward * is_compared[: len(episodes.state)]
    errors = data.rewards.unit * (predicted.sum(0) - (logged * is_compared).sum(0))
    mean_reward_error = data.rewards.unit * float(data.reward.std()) / math.sqrt(len(data))
    return ReturnError(sample.estimate_mean(errors), RESOLUTION_FACTOR * mean_reward_error * definition.discount_sum)
