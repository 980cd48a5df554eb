"""Minari datasets, read from their files. Minari itself would import any entry point that the metadata names."""

import json
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.data.dataset import make_column_names
from cppo_torch.data.validation import check_size
from cppo_torch.errors import InputError
from cppo_torch.loading.formats.episodic import read_episodes, sort_episode_keys
from cppo_torch.loading.formats.hdf5 import open_hdf5
from cppo_torch.loading.raw_dataset import RawDataset
from cppo_torch.tasks.flatten import TUPLE_KEY_PREFIX
from cppo_torch.tasks.registry import format_task_name

KEYS = ("observations", "actions", "rewards", "terminations", "truncations")
MIN_IMAGE_SIZE = 32  # Minari stores a uint8 box of at least this height and width as JPEG
SUMMED_MARGINS_VERSION = (3, 5)  # of MuJoCo


def get_root() -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def find_data_directory(path: Path) -> Path | None:
    """Return the dataset's `data` directory, given that directory or its parent, or None if it is not Minari's."""
    for directory in (path / "data", path):
        if (directory / "main_data.hdf5").is_file() or (
            (directory / "metadata.json").is_file() and any(directory.glob("*/part-*"))
        ):
            return directory
    return None


def read_minari(directory: Path, config: DatasetConfig, hdf5_path: Path | None = None) -> RawDataset:
    metadata_path = directory / "metadata.json"
    metadata = read_json_object(metadata_path)
    try:
        image_paths = list(_find_images(metadata))
        action_bounds = dict(_iterate_action_bounds(metadata))
        task, task_note = _get_task(metadata, config)
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{metadata_path}: a space or an environment is corrupt ({error!r})") from None
    for path in image_paths:
        if any(f"{path}/".startswith(f"{key}/") for key in config.columns.observations or ["observations"]):
            raise InputError(
                f"{directory}: {path} holds images, which are not supported; select others with columns.observations"
            )
    total_steps = metadata["total_steps"] if isinstance(metadata.get("total_steps"), int) else 0
    if metadata.get("data_format", "hdf5") == "hdf5":
        hdf5_path = hdf5_path or directory / "main_data.hdf5"
        with open_hdf5(hdf5_path) as file:
            episodes = ((key, file[key]) for key in sort_episode_keys(file, "episode_"))
            raw = read_episodes(str(hdf5_path), episodes, config, total_steps)
    else:
        raw = read_episodes(str(directory), _read_arrow_episodes(directory, metadata, config), config, total_steps)
    raw.name, raw.metadata.task = str(metadata.get("dataset_id") or raw.name), task
    if task_note:
        raw.add_note(task_note)
    if raw.next_observations is not None:
        raw.has_next_observation = np.ones(len(raw), bool)
    names = [name.replace(TUPLE_KEY_PREFIX, "") for name in raw.action_names]
    if all(name in action_bounds for name in names):
        low, high, is_integer = zip(*(action_bounds[name] for name in names), strict=True)
        raw.metadata.action_bounds = list(low), list(high)
        raw.metadata.discrete = is_integer == (True,) and "[" not in names[0]
        raw.metadata.integer_actions = () if raw.metadata.discrete else tuple(np.flatnonzero(is_integer).tolist())
    return raw


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the JSON object at `path`, or an empty one if there is no such file."""
    try:
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
    except (ValueError, TypeError) as error:
        raise InputError(f"{path}: cannot be read as a JSON object ({error})") from None


def _read_arrow_episodes(
    directory: Path, metadata: dict[str, Any], config: DatasetConfig
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each episode has a directory, whose table pads every column but the observations with a last row."""
    import polars as pl

    read_file: Any = pl.read_parquet if metadata["data_format"] == "parquet" else pl.read_ipc
    paths = sorted(directory.glob("*/part-*"), key=lambda path: (len(path.parent.name), path))
    for path in paths:
        check_size(str(path), path.stat().st_size, config.max_gigabytes)
        try:
            table = read_file(path.read_bytes(), columns=list(KEYS))
        except (pl.exceptions.PolarsError, OSError) as error:
            raise InputError(f"{path}: cannot be read; it may be truncated ({str(error).splitlines()[0]})") from None
        columns = {key: table[key] if key == "observations" else table[key][:-1] for key in KEYS}
        yield f"episode {path.parent.name}", {key: _convert_struct(column) for key, column in columns.items()}


def _convert_struct(column: Any) -> Any:
    names = [field.name for field in getattr(column.dtype, "fields", [])]
    if not names:
        return column.to_numpy()
    parts = {name: _convert_struct(column.struct.field(name)) for name in names}
    return tuple(parts.values()) if names == [str(index) for index in range(len(names))] else parts


def _iterate_leaf_spaces(space: dict[str, Any], path: str) -> Iterator[tuple[str, dict[str, Any]]]:
    children = space.get("subspaces")
    if children is None:
        yield path, space
        return
    for key, child in children.items() if isinstance(children, dict) else enumerate(children):
        yield from _iterate_leaf_spaces(child, f"{path}/{key}")


def _find_images(metadata: dict[str, Any]) -> Iterator[str]:
    for path, space in _iterate_leaf_spaces(json.loads(metadata.get("observation_space") or "{}"), "observations"):
        shape = space.get("shape", ())
        if space.get("dtype") == "uint8" and len(shape) > 1 and min(shape[:2]) >= MIN_IMAGE_SIZE:
            yield path


def _iterate_action_bounds(metadata: dict[str, Any]) -> Iterator[tuple[str, tuple[float, float, bool]]]:
    """Yield the name of each action column, with its lower bound, its upper bound and whether it is an integer."""
    for path, space in _iterate_leaf_spaces(json.loads(metadata.get("action_space") or "{}"), "actions"):
        match space.get("type"):
            case "Box":
                low, high = np.array(space["low"], float), np.array(space["high"], float)
            case "Discrete" | "MultiDiscrete":
                counts = np.array(space["n"] if "n" in space else space["nvec"], float)
                low = np.zeros_like(counts) + space.get("start", 0)
                high = low + counts - 1
            case "MultiBinary":
                low, high = np.zeros(space["n"]), np.ones(space["n"])
            case _:
                continue
        is_integer = space["type"] != "Box" or np.dtype(space.get("dtype", "float32")).kind != "f"
        names = make_column_names(path, low.size) if low.ndim else (path,)
        for name, minimum, maximum in zip(names, np.ravel(low).tolist(), np.ravel(high).tolist(), strict=True):
            yield name, (minimum, maximum, is_integer)


def _get_task(metadata: dict[str, Any], config: DatasetConfig) -> tuple[str | None, str | None]:
    """Return the task's name, or else a note on why the declared environment cannot be used."""
    env_spec = json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "{}")
    if not env_spec:
        return None, None
    if env_spec.get("additional_wrappers"):
        return None, "its environment has wrappers that only its metadata names, so there is no score"
    if config.columns.observations not in ([], ["observations"]) or config.columns.actions not in ([], ["actions"]):
        return None, "the selected columns are not those of its environment, so there is no score"
    settings = {key: value for key, value in (env_spec.get("kwargs") or {}).items() if key != "render_mode"}
    if env_spec.get("max_episode_steps"):
        settings["max_episode_steps"] = env_spec["max_episode_steps"]
    references = [metadata.get("ref_min_score"), metadata.get("ref_max_score")]
    if None not in references and references[0] != references[1]:
        settings["references"] = references
    if _has_legacy_margins(metadata):
        settings["legacy_margins"] = True
    return format_task_name(env_spec["id"], settings), None


def _has_legacy_margins(metadata: dict[str, Any]) -> bool:
    """Return whether MuJoCo before 3.5 recorded the data. The `D4RL/*` datasets are that old, but pin no version."""
    if pin := re.search(r"\bmujoco *== *(\d+)\.(\d+)", str(metadata.get("requirements"))):
        return (int(pin[1]), int(pin[2])) < SUMMED_MARGINS_VERSION
    return str(metadata.get("dataset_id")).startswith("D4RL/")
