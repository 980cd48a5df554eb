"""Read a source that stores each episode separately as one RawDataset."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.data.validation import check_size
from cppo_torch.errors import InputError
from cppo_torch.loading.formats.arrays import read_arrays
from cppo_torch.loading.raw_dataset import RawDataset, concatenate_raw_datasets


def sort_episode_keys(keys: Iterable[str], prefix: str) -> list[str]:
    """Return the `keys` that start with `prefix`, in the order of the numbers that follow it."""
    return sorted((key for key in keys if key.startswith(prefix)), key=lambda key: (len(key), key))


def read_episodes(
    name: str, episodes: Iterable[tuple[str, Mapping[str, Any]]], config: DatasetConfig, total_steps: int = 0
) -> RawDataset:
    """Read `episodes`, each a label and its arrays. Observations may have one row more than actions.

    Given the source's `total_steps`, data over the size limit is rejected after the first episode.
    """
    parts, labels, starts, byte_count = list[RawDataset](), list[str](), [0], 0
    for label, arrays in episodes:
        episode_config = replace(config, max_rows=config.max_rows - starts[-1]) if config.max_rows else config
        part = read_arrays(f"{name}, {label}", arrays, episode_config, used_bytes=byte_count)
        parts.append(part)
        labels.append(label)
        starts.append(starts[-1] + len(part))
        byte_count += part.count_bytes()
        if len(parts) == 1:
            check_size(
                name, min(total_steps, config.max_rows or total_steps) * byte_count / len(part), config.max_gigabytes
            )
        if _describe_columns(part) != _describe_columns(parts[0]):
            raise InputError(f"{part.name}: its arrays or their columns differ from those of {labels[0]}")
        if starts[-1] == config.max_rows:
            break
        part.truncations[-1] = True
    if not parts:
        raise InputError(f"{name}: there are no episodes")

    def locate_row(index: int) -> str:
        episode = np.searchsorted(starts, index, "right") - 1
        return f"{labels[episode]}, row {index - starts[episode]}"

    raw = concatenate_raw_datasets(name, parts)
    raw.locate_row, raw.marks_episodes, raw.is_ordered = locate_row, True, True
    return raw


def _describe_columns(raw: RawDataset) -> tuple[Any, ...]:
    return raw.observation_names, raw.action_names, raw.get_arrays().keys()
