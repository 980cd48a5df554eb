"""Resolve `state_limits` and `max_action_change`, and reject limits that the data cannot satisfy."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.config.validation import validate_value
from cppo_torch.data.dataset import Dataset
from cppo_torch.errors import InputError
from cppo_torch.loading.preprocessing.roles import resolve_mapping


def add_limits(data: Dataset, config: DatasetConfig) -> Dataset:
    """Return `data`, whose history is not yet stacked, with the limits of `config` in its spec."""
    spec = data.spec
    state_limits = resolve_mapping(data.name, "state_limits", config.state_limits, spec.observation_names)
    changes = resolve_mapping(data.name, "max_action_change", config.max_action_change, spec.action_names)
    spec = replace(
        spec,
        state_limits=tuple(_resolve_state_limit(data, *item) for item in state_limits.items()),
        max_action_change=tuple(_resolve_action_change(data, *item) for item in changes.items()),
    )
    if changes:
        first_actions = np.quantile(data.actions[data.episode_starts], 0.5, axis=0, method="nearest")
        spec = replace(spec, initial_action=tuple(np.clip(first_actions, spec.action_low, spec.action_high).tolist()))
    return replace(data, spec=spec)


def _resolve_state_limit(data: Dataset, index: int, value: Any) -> tuple[int, float | None, float | None]:
    spec, column = data.spec, data.observations[:, index]
    setting = f"state_limits.{spec.observation_names[index]}"
    if not isinstance(value, list | tuple) or len(value) != 2:
        raise InputError(f"{setting}={value!r} must be [low,high], with null for a side that has no limit")
    low, high = (None if bound is None else validate_value(setting, bound, float, gt=-math.inf) for bound in value)
    if index in (*spec.set_points, *spec.exogenous, *spec.cycle_lengths):
        raise InputError(f"{setting} does not apply to an exogenous column, an angle or a periodic column")
    if not ((column >= (-math.inf if low is None else low)) & (column <= (math.inf if high is None else high))).any():
        raise InputError(
            f"{data.name}: no row satisfies {setting}={list(value)}; the column is between {column.min():g} and "
            f"{column.max():g}. Widen the limit, or log the plant within it"
        )
    return index, low, high


def _resolve_action_change(data: Dataset, index: int, value: Any) -> tuple[int, float]:
    spec = data.spec
    setting = f"max_action_change.{spec.action_names[index]}"
    if spec.choices or spec.get_action_categories(spec.action_names[index]):
        raise InputError(f"{setting} does not apply to a discrete action; for whole values, set integer_actions=")
    if index in spec.integer_actions:
        return index, float(math.floor(validate_value(setting, value, float, ge=1)))
    return index, validate_value(setting, value, float, gt=0)
