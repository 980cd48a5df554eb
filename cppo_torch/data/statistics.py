"""Episode statistics of a dataset."""

import numpy as np

from cppo_torch.data.dataset import Dataset
from cppo_torch.data.episodes import count_steps
from cppo_torch.tasks import find_task


def compute_episode_lengths(data: Dataset) -> np.ndarray:
    return np.diff(data.episode_starts, append=len(data))


def compute_step_indices(data: Dataset) -> np.ndarray:
    """Return each row's index within its episode."""
    return count_steps(compute_episode_lengths(data))


def compute_episode_returns(data: Dataset) -> np.ndarray:
    return np.add.reduceat(data.rewards, data.episode_starts, dtype=np.float64)


def get_max_episode_length(data: Dataset) -> int:
    """Return the task's step limit, or else the length of the dataset's longest episode."""
    step_limit = find_task(data.spec.task).step_limit if data.spec.task else None
    return step_limit or int(compute_episode_lengths(data).max())


def compute_default_gamma(data: Dataset) -> float:
    """Return the discount whose horizon, 1 / (1 - gamma), is half an episode, clipped to 100 to 500 steps."""
    return 1 - 2 / int(np.clip(get_max_episode_length(data), 200, 1000))
