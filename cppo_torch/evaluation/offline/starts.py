"""The logged episodes that offline evaluation replays, and their assignment to the ensemble's members."""

import math

import numpy as np
import torch
from torch import Tensor

from cppo_torch.data.dataset import Dataset
from cppo_torch.evaluation.offline.estimates import Estimate
from cppo_torch.evaluation.offline.returns import ReturnDefinition

MIN_LENGTH_RATIO = 0.1  # of the mean length; a shorter truncated episode has almost no disturbances to replay


class EpisodeSample:
    """Model episodes, each a pair of a logged episode and a member. Member k has the k-th of equal parts of them."""

    def __init__(
        self, data: Dataset, definition: ReturnDefinition, max_count: int, ensemble_size: int, device: torch.device
    ) -> None:
        """`max_count` is rounded up to a multiple of `ensemble_size`. No pair occurs twice."""
        starts, lengths = definition.find_episodes(data)
        logged_returns = definition.compute_logged_returns(data)
        self.behavior_value = Estimate.from_samples(torch.from_numpy(logged_returns))
        is_terminated = data.terminals[starts + lengths - 1]
        eligible = np.flatnonzero(is_terminated | (lengths >= MIN_LENGTH_RATIO * lengths.mean()))
        episode_count = ensemble_size * min(math.ceil(max_count / ensemble_size), len(eligible))
        chosen = eligible[torch.randperm(len(eligible), device="cpu").numpy()[:episode_count]]
        self.logged_count = len(chosen)  # the first model episodes replay each of these once
        self._group_indices = torch.arange(episode_count, device=device) % len(chosen)
        self._group_sizes = torch.bincount(self._group_indices)

        def select(values: np.ndarray) -> Tensor:
            return torch.from_numpy(values[chosen]).to(device)[self._group_indices]

        steps = torch.arange(definition.horizon, device=device)[:, None]
        self.logged_returns = select(logged_returns)  # [episodes], in the dataset's units
        self.rows = (select(starts) + steps) % len(data)  # [horizon, episodes]; they continue into the next episode
        self.is_logged = steps < select(lengths)  # [horizon, episodes]: whether the row is in the episode itself
        self.is_terminated = select(is_terminated)  # [episodes]

    def estimate_mean(self, values: Tensor) -> Estimate:
        """Return the mean of `values`, [episodes]. The replays of one logged episode count as one sample."""
        sums = values.new_zeros(self.logged_count, dtype=torch.float64)
        return Estimate.from_samples(sums.index_add(0, self._group_indices, values.double()) / self._group_sizes)
