"""The layouts of robomimic, imitation, RLlib and OGBench."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.data.validation import check_size
from cppo_torch.errors import InputError
from cppo_torch.loading.formats.arrays import count_loaded_bytes, read_arrays
from cppo_torch.loading.formats.episodic import read_episodes, sort_episode_keys
from cppo_torch.loading.json_records import read_json_records
from cppo_torch.loading.raw_dataset import RawDataset

RLLIB_MARKER = b'"SampleBatch"'


def read_named_arrays(
    name: str, arrays: Mapping[str, Any], config: DatasetConfig, shares_memory: bool = False
) -> RawDataset:
    """Read a dict, an NPZ archive or an HDF5 file in the layout that its keys indicate."""
    if isinstance(demos := arrays.get("data"), Mapping) and (keys := sort_episode_keys(demos, "demo_")):  # robomimic
        return read_episodes(name, ((key, demos[key]) for key in keys), config)
    if all(key in arrays for key in ("obs", "acts", "indices", "terminal")):
        return read_episodes(name, _split_imitation_arrays(name, arrays, config.max_gigabytes), config)
    if (
        config.columns.episode is None
        and "episode" not in arrays
        and (labels := _expand_episode_boundaries(name, arrays, config.max_gigabytes)) is not None
    ):
        arrays = {**arrays, "episode": labels}
    is_ogbench = "qpos" in arrays and "terminals" in arrays and not {"rewards", "masks", "timeouts"} & arrays.keys()
    if is_ogbench and not (config.columns.terminal or config.columns.truncation):  # its flag only ends a trajectory
        config = replace(config, columns=replace(config.columns, truncation="terminals"))
    return read_arrays(name, arrays, config, shares_memory)


def _expand_episode_boundaries(name: str, arrays: Mapping[str, Any], max_gigabytes: float) -> np.ndarray | None:
    """Return a label per row from `episode_lengths`, or from `episode_ends`, their cumulative sum, if either exists."""
    for key in ("episode_lengths", "episode_ends"):
        stored: Any = arrays.get(key)
        if len(getattr(stored, "shape", ())) == 1 and getattr(stored.dtype, "kind", None) in ("i", "u"):
            check_size(name, count_loaded_bytes(stored), max_gigabytes)
            lengths = np.asarray(stored, np.int64)
            lengths = np.diff(lengths, prepend=0) if key == "episode_ends" else lengths
            if (lengths > 0).all():
                check_size(name, 4 * lengths.sum(dtype=float), max_gigabytes)
                return np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    return None


def _split_imitation_arrays(
    name: str, stored: Mapping[str, Any], max_gigabytes: float
) -> Iterator[tuple[str, dict[str, Any]]]:
    """`indices` splits the steps into episodes, each of which has one more observation and one `terminal` entry."""
    keys = [key for key in ("obs", "acts", "rews", "indices", "terminal") if key in stored]
    check_size(
        name, 2 * sum(count_loaded_bytes(stored[key]) for key in keys if hasattr(stored[key], "shape")), max_gigabytes
    )
    arrays = {key: np.atleast_1d(stored[key]) for key in keys}
    boundaries = [0, *arrays.pop("indices").astype(int), len(arrays["acts"])]
    is_terminal, observations = arrays.pop("terminal"), arrays.pop("obs")
    if len(is_terminal) != len(boundaries) - 1 or len(observations) != boundaries[-1] + len(is_terminal):
        raise InputError(f"{name}: the lengths of obs, acts, indices and terminal do not fit imitation's layout")
    for index, (start, stop) in enumerate(pairwise(boundaries)):
        episode = {key: values[start:stop] for key, values in arrays.items()}
        episode["obs"] = observations[start + index : stop + index + 1]
        episode["terminals"] = (np.arange(start, stop) == stop - 1) & bool(is_terminal[index])
        yield f"episode {index}", episode


def is_rllib_file(path: Path) -> bool:
    with path.open("rb") as file:
        return RLLIB_MARKER in file.read(1 << 10)


def read_rllib_batches(path: Path, config: DatasetConfig) -> RawDataset:
    """Each line is a JSON object with one list per key. An episode may continue in the next line."""
    check_size(str(path), path.stat().st_size, config.max_gigabytes)
    arrays: dict[str, list[Any]] = {}
    for line_number, batch in read_json_records(str(path), path):
        if isinstance(batch.get("obs"), str):
            raise InputError(
                f"{path}, line {line_number}: obs is a compressed pickle, which is never loaded; "
                "write the file with output_compress_columns=[]"
            )
        for key, values in batch.items():
            if isinstance(values, list):
                arrays.setdefault(key, []).extend(values)
    return read_arrays(str(path), arrays, config)
