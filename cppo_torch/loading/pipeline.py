"""`load_dataset`: read every source, convert its rows to transitions, and determine their meaning."""

import logging
from collections.abc import Mapping
from dataclasses import fields, replace
from os import PathLike
from typing import Any

import numpy as np

from cppo_torch.config.dataset import Columns, DatasetConfig
from cppo_torch.config.validation import validate_config
from cppo_torch.data.dataset import Dataset
from cppo_torch.data.spec import Spec
from cppo_torch.data.validation import check_size
from cppo_torch.errors import InputError
from cppo_torch.loading import stored_options
from cppo_torch.loading.column_names import find_indices
from cppo_torch.loading.dispatch import read_sources
from cppo_torch.loading.preprocessing import (
    action_space,
    functions,
    limits,
    rewards,
    roles,
    task_validation,
    terminals,
    values,
)
from cppo_torch.loading.preprocessing.categories import encode_categories
from cppo_torch.loading.preprocessing.history import stack_history
from cppo_torch.loading.preprocessing.ordering import order_rows
from cppo_torch.loading.preprocessing.resampling import resample_rows
from cppo_torch.loading.preprocessing.segmentation import split_episodes
from cppo_torch.loading.preprocessing.transitions import build_transitions
from cppo_torch.loading.raw_dataset import RawDataset, concatenate_raw_datasets
from cppo_torch.tasks import Task

ARRAYS = ("observations", "actions", "rewards", "next_observations", "terminals", "truncations", "has_next_observation")
MAX_PERIOD_DIFFERENCE = 0.1  # relative, between sources


def load_dataset(source: Any, task: str | None = None, **options: Any) -> Dataset:
    """Return the transitions of a file, a D4RL name, a Minari id, a dict of arrays, a data frame, or a list of those.

    `options` are the fields of `DatasetConfig`. `columns` may be a `Columns` or a dict. One name may replace a list.
    """
    if "data" in options:
        raise InputError("data= is not a keyword of load_dataset; pass the source as its first argument")
    return _log_notes(_run_pipeline(_validate_settings({"data": source, "task": task, **options})))


def load_from_config(config: DatasetConfig) -> Dataset:
    """Load the dataset that `config` describes, and log the loader's notes as warnings."""
    return _log_notes(build_dataset(config))


def build_dataset(config: DatasetConfig, for_training: bool = True) -> Dataset:
    """Load the dataset that `config` describes. Unless `for_training`, an unknown termination type is only a note."""
    settings = {item.name: getattr(config, item.name) for item in fields(DatasetConfig)}  # not those of a subclass
    return _run_pipeline(_validate_settings(settings), for_training)


def _log_notes(data: Dataset) -> Dataset:
    for note in data.notes:
        logging.getLogger("cppo_torch").warning("%s", note)
    return data


def _run_pipeline(config: DatasetConfig, for_training: bool = True) -> Dataset:
    task = task_validation.resolve_task(config.task) if config.task not in (None, "none") else None
    reward_function = functions.resolve_function("reward", config.reward)
    termination_function = functions.resolve_function("termination_function", config.termination_function)
    parts = _read_all_sources(config)
    read_count = sum(len(part) + part.row_changes.total() for part in parts)
    if config.task is None:
        task = task_validation.find_declared_task(parts)
    missing_flags = [values.validate_values(part, config) for part in parts]
    encode_categories(parts, config)
    for part, has_missing_values in zip(parts, missing_flags, strict=True):
        is_subset = part is parts[-1] and config.max_rows is not None and read_count >= config.max_rows
        _split_into_episodes(part, config, has_missing_values, is_subset)
        _convert_to_transitions(part, task, config)
        if reward_function:
            part.rewards = functions.compute_rewards(part, reward_function)
        if termination_function:
            functions.flag_terminations(part, termination_function)
    raw = _concatenate_sources(parts)
    spec = roles.assign_exogenous_roles(raw.name, _build_spec(raw, task, config), config)
    if question := terminals.check_termination_type(raw, task, config):
        if for_training:
            raise InputError(f"{raw.name}: {question}")
        raw.add_note(question)
    data = Dataset(
        **{key: getattr(raw, key) for key in ARRAYS},
        spec=spec,
        name=raw.name,
        notes=tuple(raw.notes),
        unflagged_ends=raw.unflagged_end_count,
        row_counts={"read": read_count, "kept": len(raw), **raw.row_changes},
        source=stored_options.record_source(config.data),
        load_options=stored_options.record_options(config, spec.task),
        reward_function=reward_function,
        termination_function=termination_function,
    )
    data = limits.add_limits(data, config)
    history = max(config.history, 2) if data.spec.max_action_change else config.history  # for the previous action
    return stack_history(data, history, config.max_gigabytes)


def _validate_settings(settings: dict[str, Any]) -> DatasetConfig:
    columns = settings.get("columns") or {}
    if isinstance(columns, Columns | Mapping):
        columns = _convert_names(Columns, vars(columns) if isinstance(columns, Columns) else columns)
    if isinstance(settings.get("options_from"), PathLike):
        settings = settings | {"options_from": str(settings["options_from"])}
    config = validate_config(DatasetConfig, _convert_names(DatasetConfig, settings | {"columns": columns}))
    config = stored_options.inherit_options(config)
    if config.data is None:
        raise InputError("data is required: a file, a D4RL name or a Minari id")
    if config.reward is not None and (config.columns.reward is not None or config.reward_delay):
        raise InputError("a reward function (reward=) excludes columns.reward and reward_delay")
    for key in ("period", "max_gap", "time_format"):
        if (value := getattr(config, key)) is not None and config.columns.time is None:
            raise InputError(f"{key}={value} needs a time column; name it with columns.time")
    return config


def _convert_names(config_class: type, settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the value of each `list[str]` field, which may be None, one item or any iterable, to such a list."""
    converted = dict(settings)
    for item in fields(config_class):
        if item.type == list[str] and item.name in settings:
            value = [] if settings[item.name] is None else settings[item.name]
            converted[item.name] = list(
                map(str, value if np.iterable(value) and not isinstance(value, str) else [value])
            )
        elif config_class is Columns and isinstance(settings.get(item.name), int):  # a pandas column label
            converted[item.name] = str(settings[item.name])
    return converted


def _read_all_sources(config: DatasetConfig) -> list[RawDataset]:
    parts: list[RawDataset] = []
    byte_count, row_count = 0, 0
    for part in read_sources(config.data, config):
        parts.append(part)
        byte_count += part.count_bytes()
        check_size(f"{part.name}, with the sources before it", byte_count, config.max_gigabytes)
        for kind in ("observations", "actions"):
            width, expected = getattr(part, kind).shape[1], getattr(parts[0], kind).shape[1]
            if width != expected:
                raise InputError(f"{part.name}: its {kind} have {width} columns, but {parts[0].name}'s have {expected}")
        if config.max_rows and row_count + len(part) >= config.max_rows:
            part.drop_rows(max_rows=np.arange(len(part)) >= config.max_rows - row_count)
            part.add_note(f"reading stopped at max_rows={config.max_rows}")
            break
        row_count += len(part)
    if not parts:
        raise InputError("data is an empty list")
    return parts


def _split_into_episodes(raw: RawDataset, config: DatasetConfig, has_missing_values: bool, is_subset: bool) -> None:
    order_rows(raw, config)
    split_episodes(raw, config)
    if is_subset:
        raw.interrupt_episodes(np.arange(len(raw)) == len(raw) - 1)
    if config.episode_end == "terminal":
        terminals.terminate_episodes(raw)
    if config.reward_delay:
        rewards.shift_rewards(raw)
    if has_missing_values:
        values.drop_incomplete_rows(raw, keep_successors=not config.period)


def _convert_to_transitions(raw: RawDataset, task: Task | None, config: DatasetConfig) -> None:
    if task:
        task_validation.check_task_match(raw, task)
    action_space.resolve_action_types(raw, task, config)
    named_angles = find_indices(raw.name, "angles", config.angles, raw.observation_names)
    raw.metadata.angles = tuple(sorted({*raw.metadata.angles, *named_angles}))
    raw.metadata.periodic = roles.resolve_periods(raw, config)
    if config.episode_end != "terminal":
        terminals.separate_time_limits(raw, task, config.termination)
    terminals.apply_termination_rule(raw, task)
    if config.period:
        resample_rows(raw, config.period, config.max_gigabytes)
    build_transitions(raw, task, config)


def _concatenate_sources(parts: list[RawDataset]) -> RawDataset:
    first = parts[0]
    if len(parts) == 1:
        return first
    for part in parts:
        period, first_period = part.metadata.period, first.metadata.period
        if period and first_period and abs(period / first_period - 1) > MAX_PERIOD_DIFFERENCE:
            raise InputError(
                f"{part.name} steps every {period:g} s, but {first.name} every {first_period:g} s; "
                "set period= to resample both"
            )
    raw = concatenate_raw_datasets(f"{first.name} and {len(parts) - 1} more", parts)
    declared = [part.metadata for part in parts]
    raw.metadata = replace(
        first.metadata,
        action_bounds=first.metadata.action_bounds
        if all(other.action_bounds == first.metadata.action_bounds for other in declared)
        else None,
        discrete=all(other.discrete for other in declared),
        integer_actions=tuple(sorted(set.intersection(*(set(other.integer_actions) for other in declared)))),
    )
    return raw


def _build_spec(raw: RawDataset, task: Task | None, config: DatasetConfig) -> Spec:
    metadata = raw.metadata
    choices = action_space.get_choices(raw, task)
    low, high = ([choices[0]], [choices[-1]]) if choices else action_space.resolve_bounds(raw, task, config)
    return Spec(
        raw.observation_names,
        raw.action_names,
        tuple(map(float, low)),
        tuple(map(float, high)),
        choices=choices,
        angles=metadata.angles,
        periodic=metadata.periodic,
        task=task.name if task else None,
        termination=terminals.get_termination_type(task, config.termination or metadata.termination),
        period=metadata.period,
        integer_actions=metadata.integer_actions,
        action_categories=tuple(
            f"{name}={label}" for name in raw.action_names for label in metadata.categories.get(name, ())
        ),
    )
