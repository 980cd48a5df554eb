"""Convert observations, actions and rewards between the dataset's units and the networks' units."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from cppo_torch.data.dataset import Dataset, Spec

MEAN_NORMALIZED_REWARD = 0.1
MAPPING_BUFFERS = ("mean", "std", "action_low", "action_high")  # those of `Normalizer` that its outputs depend on


class Normalizer(nn.Module):
    """Maps observations to standardized states, and actions to [-1, 1] or one-hot vectors, along the last axis.

    It computes in float64, to preserve a small signal on a large offset. A feature that is constant in the dataset
    always maps to zero. An angle or a periodic column is replaced by its cosine, and its sine is appended.
    """

    mean: Tensor
    std: Tensor
    feature_min: Tensor
    feature_max: Tensor
    action_low: Tensor  # with `action_high`, the range that maps to [-1, 1]
    action_high: Tensor
    allowed_low: Tensor  # with `allowed_high`, the spec's action bounds
    allowed_high: Tensor
    is_integer: Tensor
    discrete_actions: Tensor
    angle_indices: Tensor
    is_angle: Tensor
    is_current: Tensor  # false for a state feature that `history` copies from an earlier step
    max_action_change: Tensor  # [action], in the dataset's units; infinite where there is no limit
    is_set_point: Tensor
    is_exogenous: Tensor  # true for set points too
    radians_per_unit: Tensor  # [observation]; 1 unless the column is in `spec.periodic`
    wrap_periods: Tensor  # [observation]; 0 unless the column is in `spec.periodic`

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.discrete = bool(spec.choices)
        self.observation_size = len(spec.observation_names)
        self.state_size = self.observation_size + len(spec.cycle_lengths)
        self.action_size = len(spec.choices or spec.action_names)
        self.register_buffer("mean", torch.zeros(self.state_size, dtype=torch.float64))
        self.register_buffer("std", torch.ones_like(self.mean))
        self.register_buffer("feature_min", torch.zeros_like(self.mean))
        self.register_buffer("feature_max", torch.zeros_like(self.mean))
        angle_indices = torch.tensor(list(spec.cycle_lengths), dtype=torch.int64)
        wrap_periods = torch.zeros(self.observation_size, dtype=torch.float64)
        for index, period in spec.periodic:
            wrap_periods[spec.include_lags([index])] = period
        source_columns = torch.cat([torch.arange(self.observation_size), angle_indices])
        spec_buffers = {
            "allowed_low": torch.tensor(spec.action_low, dtype=torch.float64),
            "is_integer": torch.isin(torch.arange(len(spec.action_low)), torch.tensor(spec.integer_actions)),
            "allowed_high": torch.tensor(spec.action_high, dtype=torch.float64),
            "discrete_actions": torch.tensor(spec.choices, dtype=torch.int64),
            "angle_indices": angle_indices,
            "is_angle": torch.isin(torch.arange(self.observation_size), angle_indices),
            "is_current": source_columns < spec.sizes[0],
            "is_set_point": torch.isin(source_columns, torch.tensor(spec.include_lags(spec.set_points))),
            "is_exogenous": torch.isin(
                source_columns, torch.tensor(spec.include_lags(spec.set_points + spec.exogenous))
            ),
            "radians_per_unit": torch.where(wrap_periods > 0, math.tau / wrap_periods, 1.0),
            "wrap_periods": wrap_periods,
            "max_action_change": compute_max_action_change(spec),
        }
        for name, value in spec_buffers.items():
            self.register_buffer(name, value, persistent=False)
        self.has_integer_actions = bool(spec.integer_actions)
        self.has_periodic_columns, self.has_set_points = bool(spec.periodic), bool(spec.set_points)
        self.limits_action_change = bool(spec.max_action_change)
        self.previous_action_slice = slice(spec.sizes[0], sum(spec.sizes))  # of a row with history, or of its state
        self.has_exogenous_columns = bool(spec.set_points or spec.exogenous)
        self.register_buffer("action_low", self.allowed_low.clone())
        self.register_buffer("action_high", self.allowed_high.clone())

    def fit(self, observations: Tensor) -> None:
        """Set the statistics from `observations`, [rows, observation]."""
        features = self._compute_features(observations)
        torch.aminmax(features, dim=0, out=(self.feature_min, self.feature_max))
        # Dividing by the magnitude first prevents overflow in the squares.
        magnitude = torch.maximum(-self.feature_min, self.feature_max).clamp(min=1e-300)
        std, mean = torch.std_mean(features / magnitude, dim=0, correction=0)
        self.mean.copy_(mean * magnitude)
        self.std.copy_(torch.where(std > 1e-13, std * magnitude, 0))

    def inherit_mapping(self, source: Mapping[str, Tensor]) -> None:
        """Normalize as the state dict `source` does, so that its networks apply. The features' range is kept."""
        for name in MAPPING_BUFFERS:
            getattr(self, name).copy_(source[name])

    def narrow_action_range(self, actions: Tensor, margin: float) -> None:
        """Limit the range to that of `actions`, [rows, action], widened on each side by `margin` times its width."""
        low, high = torch.aminmax(actions.double(), dim=0)
        slack = margin * (high - low)
        slack = torch.where(self.is_integer, slack.floor(), slack)
        self.action_low.copy_((low - slack).clamp(self.allowed_low, self.allowed_high))
        self.action_high.copy_((high + slack).clamp(self.allowed_low, self.allowed_high))

    def _compute_features(self, observations: Tensor) -> Tensor:
        values = observations.double()
        if not len(self.angle_indices):
            return values
        if self.has_periodic_columns:
            values = values * self.radians_per_unit
        wrapped = (values - (values / math.tau).round() * math.tau).float()  # ONNX Runtime has no float64 cosine
        cosines, sines = wrapped.cos().double(), wrapped[..., self.angle_indices].sin().double()
        return torch.cat([torch.where(self.is_angle, cosines, values), sines], -1)

    def normalize_observation(self, observations: Tensor) -> Tensor:
        centered = self._compute_features(observations) - self.mean
        return (centered / torch.where(self.std > 0, self.std, torch.inf)).float()

    def denormalize_state(self, states: Tensor) -> Tensor:
        values, sines = torch.addcmul(self.mean, states, self.std).tensor_split([self.observation_size], -1)
        values = values.index_copy(-1, self.angle_indices, torch.atan2(sines, values[..., self.angle_indices]))
        if not self.has_periodic_columns:
            return values
        # A periodic column is in [0, period), and a rounding error below 0 must not wrap.
        return values / self.radians_per_unit + self.wrap_periods * (values < -1e-5)

    def is_out_of_range(self, observations: Tensor) -> Tensor:
        """Return whether each row is not finite, or leaves a feature's dataset range by over 5% of that range."""
        features = self._compute_features(observations)
        rounding_error = 1e-6 * self.feature_max.abs()  # a constant feature may be passed as float32
        tolerance = torch.where(self.std > 0, 0.05 * (self.feature_max - self.feature_min), rounding_error)
        return ~((features >= self.feature_min - tolerance) & (features <= self.feature_max + tolerance)).all(-1)

    def normalize_action(self, actions: Tensor) -> Tensor:
        if self.discrete:
            return (actions == self.discrete_actions).float()
        half_range = (self.action_high - self.action_low) / 2
        centered = actions.double().clamp(self.allowed_low, self.allowed_high) - self.action_low - half_range
        return (centered / torch.where(half_range > 0, half_range, torch.inf)).float()

    def denormalize_action(self, actions: Tensor) -> Tensor:
        if self.discrete:
            return self.discrete_actions[actions.argmax(-1)]
        low, high = self.action_low, self.action_high
        values = torch.minimum(low + (high - low) * (actions.double() + 1) / 2, high)
        return torch.where(self.is_integer, values.round(), values) if self.has_integer_actions else values

    def limit_action_change(self, actions: Tensor, observations: Tensor) -> Tensor:
        """Clamp `actions` to within `max_action_change` of the previous ones in `observations`, and to their bounds."""
        previous = observations[..., self.previous_action_slice].double()
        low, high = previous - self.max_action_change, previous + self.max_action_change
        low, high = torch.where(self.is_integer, low.ceil(), low), torch.where(self.is_integer, high.floor(), high)
        return actions.maximum(low).minimum(high).maximum(self.allowed_low).minimum(self.allowed_high)

    def round_randomly(self, actions: Tensor) -> Tensor:
        """Round the integer columns of normalized `actions` up or down at random, keeping their expectation."""
        if not self.has_integer_actions:
            return actions
        half_range = ((self.action_high - self.action_low) / 2).float().clamp(min=0.5)
        rounded = ((actions + 1) * half_range + torch.rand_like(actions)).floor() / half_range - 1
        return torch.where(self.is_integer, rounded.clamp(max=1), actions)


def compute_max_action_change(spec: Spec) -> Tensor:
    """Return each action's limit, less the rounding error of a previous action that is passed as float32."""
    limits = torch.full((len(spec.action_names),), math.inf, dtype=torch.float64)
    for index, limit in spec.max_action_change:
        rounding_error = torch.finfo(torch.float32).eps * max(-spec.action_low[index], spec.action_high[index])
        limits[index] = limit if index in spec.integer_actions else limit - min(rounding_error, limit / 100)
    return limits


@dataclass(frozen=True)
class RewardNormalizer:
    """Maps a reward to `(reward - failure_reward) / unit`, so that the failure state has the value 0."""

    failure_reward: float  # the reward of each step in the failure state
    unit: float
    absorbing_reward: float  # the reward of each step after a termination

    @classmethod
    def from_dataset(cls, data: Dataset, can_terminate: bool) -> RewardNormalizer:
        min_reward, max_reward = float(data.rewards.min()), float(data.rewards.max())
        if not can_terminate:
            absorbing_reward = min_reward
        elif data.spec.termination == "failure":
            # With a constant cost, termination must still be worse than continuing.
            absorbing_reward = min(0.0, min_reward if min_reward < max_reward else 2 * min_reward)
        elif data.spec.termination == "goal":
            absorbing_reward = float(data.rewards.max(where=~data.terminals, initial=0.0))
        else:
            absorbing_reward = 0.0
        failure_reward = min(min_reward, absorbing_reward)
        # The second term bounds the normalized size of sparse rewards.
        scale = max(float(data.rewards.mean(dtype=np.float64)) - failure_reward, (max_reward - failure_reward) / 100)
        unit = (scale or absorbing_reward - failure_reward or 1.0) / MEAN_NORMALIZED_REWARD
        return cls(failure_reward, unit, absorbing_reward)

    def normalize(self, rewards: Tensor) -> Tensor:
        return ((rewards.double() - self.failure_reward) / self.unit).float()

    def get_conversion(self, source: RewardNormalizer) -> tuple[float, float]:
        """Return the scale and the offset that convert a reward normalized by `source` to this normalization."""
        return source.unit / self.unit, (source.failure_reward - self.failure_reward) / self.unit

    def sum_absorbing_rewards[T: (float, Tensor)](self, discount_sum: T) -> T:
        """Return the normalized return of steps after a termination whose discounts sum to `discount_sum`."""
        return discount_sum * (self.absorbing_reward - self.failure_reward) / self.unit

    def compute_absorbing_value(self, gamma: float) -> float:
        """Return the normalized infinite-horizon value of the state after a termination."""
        return self.sum_absorbing_rewards(1.0) / (1 - gamma)
