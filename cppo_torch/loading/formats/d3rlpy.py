"""d3rlpy's HDF5 dumps: flat arrays in version 1, and arrays for each episode in version 2."""

from itertools import count, takewhile
from typing import Any

import numpy as np

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.errors import InputError
from cppo_torch.loading.formats.arrays import read_arrays
from cppo_torch.loading.formats.episodic import read_episodes
from cppo_torch.loading.raw_dataset import RawDataset


def is_dump(file: Any) -> bool:
    return "discrete_action" in file or "num_episodes" in file


def read_dump(name: str, file: Any, config: DatasetConfig) -> RawDataset:
    if "num_episodes" in file:
        indices = range(int(file["num_episodes"][()]))
        return read_episodes(name, ((f"episode {index}", _get_episode(file, index)) for index in indices), config)
    if "version" not in file:
        raise InputError(f"{name}: this d3rlpy dump has no version, so it is unclear which row each reward belongs to")
    raw = read_arrays(name, file, config)
    raw.metadata.discrete = bool(file["discrete_action"][()])
    if "episode_terminals" in file and not config.columns.truncation:
        raw.terminals &= raw.truncations  # d3rlpy's CartPole file also flags the row before each termination
    return raw


def _get_episode(file: Any, index: int) -> dict[str, Any]:
    key = f"observations_{index}"
    part_keys = takewhile(file.__contains__, (f"{key}_{part}" for part in count()))
    rewards = file[f"rewards_{index}"]
    terminals = np.broadcast_to(False, rewards.shape[:1])
    return {
        "observations": tuple(file[part_key] for part_key in part_keys) or file[key],
        "actions": file[f"actions_{index}"],
        "rewards": rewards,
        "terminals": np.append(terminals[1:], True) if file[f"terminated_{index}"][()] else terminals,
    }
