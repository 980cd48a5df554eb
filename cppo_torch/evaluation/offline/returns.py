"""The definition of a return that dataset, model and environment episodes share."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cppo_torch.data.dataset import Dataset
from cppo_torch.data.episodes import count_steps
from cppo_torch.data.statistics import compute_episode_lengths, get_max_episode_length
from cppo_torch.nn.normalization import RewardNormalizer

MAX_HORIZON = 2000  # in steps
HORIZON_MULTIPLE = 4  # of 1 / (1 - gamma); later steps have under 2% of the total discount weight
MIN_EPISODE_COUNT = 10  # a log with fewer has its long episodes divided


@dataclass(frozen=True)
class ReturnDefinition:
    """A return is the discounted sum of an episode's first `horizon` rewards, in the dataset's units."""

    gamma: float
    horizon: int
    rewards: RewardNormalizer

    @classmethod
    def from_dataset(cls, data: Dataset, rewards: RewardNormalizer, gamma: float) -> ReturnDefinition:
        """The reward after a termination is 0, unless that would favor a failure or penalize a goal."""
        horizon = min(get_max_episode_length(data), math.ceil(HORIZON_MULTIPLE / (1 - gamma)), MAX_HORIZON)
        if data.spec.termination == "failure" and data.rewards.mean(dtype=np.float64) > 0:
            rewards = replace(rewards, absorbing_reward=max(rewards.absorbing_reward, 0.0))
        return cls(gamma, horizon, rewards)

    @property
    def discounts(self) -> np.ndarray:
        return self.gamma ** np.arange(self.horizon)

    @property
    def discount_sum(self) -> float:
        return float(self.discounts.sum())

    @property
    def failure_value(self) -> float:
        """The value of the failure state, while no reward is below the dataset's lowest."""
        return self.rewards.failure_reward * self.discount_sum

    def compute_episode_return(self, rewards: Sequence[float], terminated: bool = True) -> float:
        """Return the discounted return of an episode. One that is not `terminated` continues at its mean reward."""
        padded = np.full(self.horizon, self.rewards.absorbing_reward if terminated else np.mean(rewards))
        padded[: len(rewards)] = rewards[: self.horizon]
        return float(padded @ self.discounts)

    def find_episodes(self, data: Dataset) -> tuple[np.ndarray, np.ndarray]:
        """Return the first row of each logged episode, and its length up to `horizon`.

        In a log of few episodes, one that exceeds `horizon` also starts another every `1 / (1 - gamma)` rows, as
        long as half of `horizon` remains.
        """
        starts, lengths = data.episode_starts, compute_episode_lengths(data)
        if len(starts) < MIN_EPISODE_COUNT:
            stride = min(round(1 / (1 - self.gamma)), self.horizon)
            counts = np.where(lengths > self.horizon, (lengths - (self.horizon + 1) // 2) // stride + 1, 1)
            offsets = stride * count_steps(counts)
            starts, lengths = np.repeat(starts, counts) + offsets, np.repeat(lengths, counts) - offsets
        return starts, np.minimum(lengths, self.horizon)

    def compute_logged_returns(self, data: Dataset) -> np.ndarray:
        """Return the return of each episode of `find_episodes`.

        A truncated episode is extended with the mean reward and termination rate of the other episodes at each
        timestep. Beyond the longest episode, the means over all episodes are used.
        """
        starts, lengths = self.find_episodes(data)
        episode_indices, timesteps = np.repeat(np.arange(len(starts)), lengths), count_steps(lengths)
        rows, counts = starts[episode_indices] + timesteps, np.bincount(timesteps, minlength=self.horizon)

        def average_by_timestep(column: np.ndarray) -> np.ndarray:
            sums = np.bincount(timesteps, column, self.horizon)
            return np.where(counts > 0, sums / np.maximum(counts, 1), column.mean())

        rewards = data.rewards[rows].astype(np.float64) - self.rewards.absorbing_reward  # 0 after a termination
        mean_reward, termination_rate = average_by_timestep(rewards), average_by_timestep(data.terminals[rows])
        value_to_go = np.zeros(self.horizon + 1)
        for step in reversed(range(self.horizon)):
            value_to_go[step] = mean_reward[step] + self.gamma * (1 - termination_rate[step]) * value_to_go[step + 1]
        bootstrap = np.where(data.terminals[starts + lengths - 1], 0, self.gamma**lengths * value_to_go[lengths])
        returns = np.bincount(episode_indices, rewards * self.gamma**timesteps) + bootstrap
        return returns + self.rewards.absorbing_reward * self.discount_sum
