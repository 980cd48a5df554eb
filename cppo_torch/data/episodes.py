"""Episode indices from `episode_end`, a bool array that is true on each episode's last row.

The last row of the array always ends an episode.
"""

import numpy as np


def find_episode_ends(episode_end: np.ndarray) -> np.ndarray:
    """Return the index of each episode's last row."""
    return np.append(np.flatnonzero(episode_end[:-1]), len(episode_end) - 1)


def find_episode_starts(episode_end: np.ndarray) -> np.ndarray:
    """Return the index of each episode's first row."""
    return np.append(0, np.flatnonzero(episode_end[:-1]) + 1)


def count_steps(lengths: np.ndarray) -> np.ndarray:
    """Return each row's index within its episode, for consecutive episodes of these `lengths`."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
