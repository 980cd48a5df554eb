"""Determine the type of each source, and call its reader."""

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from cppo_torch.config.dataset import Columns, DatasetConfig
from cppo_torch.data.dataset import Dataset
from cppo_torch.errors import InputError
from cppo_torch.loading import file_types
from cppo_torch.loading.column_names import format_names
from cppo_torch.loading.formats import d3rlpy, d4rl, hdf5, libraries, minari
from cppo_torch.loading.formats.npz import open_npz
from cppo_torch.loading.raw_dataset import RawDataset, SourceMetadata

FORMAT_NAMES = "HDF5, NPZ, CSV, Excel, Parquet, Feather or JSON Lines"
LEROBOT_METADATA = Path("meta", "info.json")


def read_sources(data: Any, config: DatasetConfig, name: str = "arrays") -> Iterator[RawDataset]:
    """Yield one RawDataset per file or in-memory source of `data`. `name` names a dict of arrays."""
    if isinstance(data, str | os.PathLike):
        yield from _read_named_source(os.fspath(data), config)
    elif isinstance(data, Dataset):
        yield _convert_dataset(data, config)
    elif isinstance(data, Mapping):
        yield libraries.read_named_arrays(name, data, config, shares_memory=True)
    elif hasattr(data, "collect_schema") or (hasattr(data, "iloc") and hasattr(data, "columns")):  # Polars or pandas
        from cppo_torch.loading.formats.tabular import read_data_frame

        yield read_data_frame(data, config)
    elif isinstance(data, Sequence) and not isinstance(data, bytes):
        for index, item in enumerate(data):
            yield from read_sources(item, config, f"arrays {index}")
    else:
        raise InputError(f"data={data!r:.60} must be a path, a name, a dict of arrays, a data frame or a list of them")


def _convert_dataset(data: Dataset, config: DatasetConfig) -> RawDataset:
    """Convert a loaded or collected dataset, so that it can be concatenated with others or given another reward."""
    spec = data.spec
    if spec.history > 1:
        raise InputError(f"{data.name} already has history={spec.history} stacked; load it again from its source")
    if config.columns != Columns():
        raise InputError(f"{data.name} is already a Dataset, so columns= does not apply to it")
    metadata = SourceMetadata(
        task=spec.task,
        termination=None if spec.termination == "neutral" else spec.termination,
        period=spec.period,
        action_bounds=(list(spec.action_low), list(spec.action_high)),
        discrete=bool(spec.choices),
        integer_actions=spec.integer_actions,
        angles=spec.angles,
        categories={name: labels for name in spec.action_names if (labels := spec.get_action_categories(name))},
    )
    return RawDataset(
        data.name,
        data.observations,
        data.actions,
        data.terminals.copy(),
        data.truncations.copy(),
        spec.observation_names,
        spec.action_names,
        data.rewards,
        data.next_observations,
        data.has_next_observation,
        metadata=metadata,
        is_ordered=True,
        shares_memory=True,
    )


def _read_named_source(name: str, config: DatasetConfig) -> Iterator[RawDataset]:
    """An existing path takes precedence over D4RL's names, Minari's ids and patterns."""
    path = Path(name).expanduser()
    if path.is_file():
        yield _read_file(path, config)
    elif name in d4rl.DATASETS and not minari.find_data_directory(path):
        yield _read_d4rl(name, config)
    elif name and (
        directory := minari.find_data_directory(path) or minari.find_data_directory(minari.get_root() / name)
    ):
        yield minari.read_minari(directory, config)
    elif name and (path / LEROBOT_METADATA).is_file():
        yield from _read_lerobot(path, config)
    elif name and path.is_dir():
        yield from _read_directory(path, config)
    else:
        yield from (_read_file(match, config) for match in _expand_pattern(name, path))


def _read_lerobot(directory: Path, config: DatasetConfig) -> Iterator[RawDataset]:
    frame_rate = minari.read_json_object(directory / LEROBOT_METADATA).get("fps")
    if not (paths := sorted(directory.glob("data/**/*.parquet"))):
        raise InputError(f"{directory}: the LeRobot dataset has no Parquet files under data/")
    for path in paths:
        raw = _read_file(path, config)
        raw.metadata.period = 1 / frame_rate if isinstance(frame_rate, int | float) and frame_rate > 0 else None
        yield raw


def _read_directory(directory: Path, config: DatasetConfig) -> Iterator[RawDataset]:
    """Read the data files directly in `directory`, and list every other entry in a note."""
    entries = sorted(directory.iterdir())
    visible = [path for path in entries if path.is_file() and not path.name.startswith((".", "~$"))]
    paths = [path for path in visible if path.suffix.lower() in file_types.SUPPORTED]
    # Beside other data, a .json file is usually metadata.
    paths = [path for path in paths if path.suffix.lower() != ".json" or libraries.is_rllib_file(path)] or paths
    skipped = [path.name + "/" * path.is_dir() for path in sorted({*entries} - {*paths})]
    if not paths:
        raise InputError(f"{directory}: the directory has no {FORMAT_NAMES} file; it has {format_names(skipped)}")
    for path in paths:
        raw = _read_file(path, config)
        if skipped and path == paths[0]:
            raw.notes.append(f"{directory}: {len(skipped):,} entries are not read as data: {format_names(skipped)}")
        yield raw


def _expand_pattern(name: str, path: Path) -> list[Path]:
    for pattern in (str(path).replace("[", "[[]"), str(path)):  # brackets are first taken literally
        if paths := sorted(match for match in map(Path, glob.glob(pattern, recursive=True)) if match.is_file()):
            return paths
    if matches := get_close_matches(name, d4rl.DATASETS, 1, 0.8):
        raise InputError(f"{name}: no such file or D4RL dataset; did you mean {matches[0]}?")
    if re.fullmatch(r"\w[\w/-]*-v\d+", name):
        root = minari.get_root()
        raise InputError(f"{name}: no such file, D4RL name or dataset in {root}; try `minari download {name}`")
    raise InputError(f"{name}: no such file")


def _read_d4rl(name: str, config: DatasetConfig) -> RawDataset:
    try:
        raw = _read_file(d4rl.fetch_dataset(name, config), config)
    except hdf5.CorruptFileError as error:
        raise InputError(f"{error}. Delete it to download {name} again") from None
    raw.name, raw.metadata.task = name, d4rl.DATASETS[name].task
    return raw


def _read_file(path: Path, config: DatasetConfig) -> RawDataset:
    with path.open("rb") as file:
        magic = file.read(4)
    suffix = path.suffix.lower()
    if not magic:
        raise hdf5.CorruptFileError(f"{path}: the file is empty")
    if magic == b"\x89HDF" or suffix in file_types.HDF5:
        return _read_hdf5(path, config)
    if suffix in file_types.NPZ:
        with open_npz(path) as arrays:
            return libraries.read_named_arrays(str(path), arrays, config)
    if suffix in file_types.UNSUPPORTED:
        raise InputError(f"{path}: {suffix} files are not read; use {FORMAT_NAMES}")
    if suffix in file_types.JSON and libraries.is_rllib_file(path):
        return libraries.read_rllib_batches(path, config)
    from cppo_torch.loading.formats.tabular import read_table_file

    return read_table_file(path, config)


def _read_hdf5(path: Path, config: DatasetConfig) -> RawDataset:
    with hdf5.open_hdf5(path) as file:
        if "episode_0" in file:
            return minari.read_minari(path.parent, config, path)
        if d3rlpy.is_dump(file):
            return d3rlpy.read_dump(str(path), file, config)
        raw = libraries.read_named_arrays(str(path), file, config)
        if hdf5.METADATA_ATTRIBUTE in file.attrs:
            hdf5.apply_metadata_attribute(raw, file.attrs[hdf5.METADATA_ATTRIBUTE])
        return raw
