"""The record of how a dataset was loaded, which a run stores in its `run.json`. It never names code."""

import json
from collections.abc import Mapping
from dataclasses import asdict, fields, is_dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cppo_torch.config.dataset import Columns, DatasetConfig
from cppo_torch.config.description import flatten_config
from cppo_torch.config.validation import validate_config
from cppo_torch.data.functions import FUNCTION_ATTRIBUTES
from cppo_torch.errors import InputError

UNRECORDED_KEYS = ("data", "options_from", "mirror", *FUNCTION_ATTRIBUTES)  # a mirror's URL may hold credentials


def record_source(source: Any) -> tuple[str, ...] | None:
    """Return the absolute path or the name of each source, or None if any of them is an object in memory."""
    sources = source if isinstance(source, list | tuple) else [source]
    if not all(isinstance(item, str | PathLike) for item in sources):
        return None
    return tuple(str(Path(item).absolute() if Path(item).exists() else item) for item in sources)


def record_options(config: DatasetConfig, task_name: str | None) -> dict[str, Any]:
    """Return the non-default settings as JSON. `task_name` replaces `config.task`, which may name a module."""
    options = _select_non_default(config, UNRECORDED_KEYS)
    return options | ({"task": task_name or "none"} if "task" in options else {})


def read_data_record(run: str) -> dict[str, Any] | None:
    """Return the `data` entry of the `run.json` of a run or of a file in it, or None if it records no options."""
    path = Path(run).expanduser()
    file = (path.parent if path.suffix == ".safetensors" else path) / "run.json"
    if not file.is_file():
        return None
    try:
        record = json.loads(file.read_bytes())["data"]
        return record if "options" in record else None
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{file} is damaged ({error!r})") from None


def select_safe_options(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options in `record`, without any that would import code if the file had been edited."""
    options = {key: value for key, value in record.get("options", {}).items() if key not in UNRECORDED_KEYS}
    if "task" in options:
        env_id, brace, settings = str(options["task"]).partition("{")
        options["task"] = env_id.rpartition(":")[2] + brace + settings
    return options


def select_reload_options(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options that load the run's own data again, with its task even if the source now declares another."""
    return select_safe_options({"options": {"task": record.get("task") or "none", **record.get("options", {})}})


def list_all_options(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return every data setting that a run records by its dotted key, with the defaults that `record` omits."""
    defaults = {key: value for key, value in asdict(DatasetConfig()).items() if key not in UNRECORDED_KEYS}
    return dict(flatten_config(defaults)) | dict(flatten_config(select_safe_options(record)))


def default_to_run_options(config: DatasetConfig, run: str | None) -> None:
    """Set `config.options_from` to a command's `run`, if that recorded its options and `config` names no columns."""
    is_unspecified = config.options_from is None and config.columns == Columns()
    if run and config.data is not None and is_unspecified and read_data_record(run):
        config.options_from = run


def inherit_options(config: DatasetConfig) -> DatasetConfig:
    """Return `config`, with each setting that has its default taken from the run `options_from`, except `max_rows`."""
    if config.options_from is None or config.options_from == "none":
        return config
    if (record := read_data_record(config.options_from)) is None:
        raise InputError(f"options_from={config.options_from} is not a run that recorded its data settings")
    replacements = {"reward": config.columns.reward, "termination_function": config.columns.terminal}
    for key, column in replacements.items():
        if key in record.get("functions", ()) and getattr(config, key) is None and column is None:
            raise InputError(f"{config.options_from} began with a function, which is not stored; pass {key}= again")
    stored, given = select_safe_options(record) | {"max_rows": None}, _select_non_default(config, UNRECORDED_KEYS)
    columns = stored.get("columns", {}) | given.get("columns", {})
    if config.reward is not None:
        columns["reward"], stored["reward_delay"] = config.columns.reward, 0
    unrecorded = {key: getattr(config, key) for key in UNRECORDED_KEYS}
    return validate_config(DatasetConfig, stored | given | unrecorded | {"columns": columns})


def _select_non_default(config: Any, excluded_keys: tuple[str, ...] = ()) -> dict[str, Any]:
    defaults, selected = type(config)(), {}
    for key in (item.name for item in fields(config) if item.name not in excluded_keys):
        value = getattr(config, key)
        value = value if is_dataclass(value) else _convert_to_json(value)
        if value != getattr(defaults, key):
            selected[key] = _select_non_default(value) if is_dataclass(value) else value
    return selected


def _convert_to_json(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    return np.asarray(value).tolist()
