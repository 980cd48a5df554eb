"""Determine which actions are discrete or integer, and their bounds."""

from typing import Any

import numpy as np

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.data.chunks import compute_column_range
from cppo_torch.errors import InputError
from cppo_torch.loading.column_names import find_indices
from cppo_torch.loading.raw_dataset import RawDataset
from cppo_torch.tasks import Task

MAX_CHOICES = 256
BOUND_TOLERANCE = 1e-6  # relative


def resolve_action_types(raw: RawDataset, task: Task | None, config: DatasetConfig) -> None:
    """Set `discrete` and `integer_actions` in `raw.metadata`, and reject actions that violate what is declared.

    The user's settings take precedence over the task, and the task over the source.
    """
    metadata, action_size = raw.metadata, raw.actions.shape[1]
    categorical = [index for index, name in enumerate(raw.action_names) if name in metadata.categories]
    named = find_indices(raw.name, "integer_actions", config.integer_actions, raw.action_names)
    has_bounds = config.action_low is not None or config.action_high is not None
    is_discrete, declared = bool(metadata.discrete) and not (has_bounds or named), metadata.integer_actions
    if task:
        is_discrete, declared = bool(task.choices), task.integer_actions
        if config.discrete not in (None, is_discrete or len(declared) == action_size):
            raise InputError(f"{raw.name}: discrete={str(config.discrete).lower()} does not fit the task {task.name}")
    elif config.discrete is not None:
        is_discrete, declared = config.discrete, tuple(range(action_size if config.discrete else 0))
    integer_actions = sorted({*declared, *named, *categorical})
    metadata.discrete = action_size == 1 and (is_discrete or bool(categorical)) and not (task and not task.choices)
    metadata.integer_actions = () if metadata.discrete else tuple(integer_actions)
    if metadata.discrete or integer_actions:
        is_integer = np.isin(np.arange(action_size), integer_actions) | metadata.discrete
        is_fraction = is_integer & (raw.actions != np.round(raw.actions))
        _reject_actions(raw, is_fraction, "is not a whole number, as a discrete action must be")
    if task and task.choices:
        _reject_actions(raw, ~np.isin(raw.actions, task.choices), f"is not one of {task.name}'s actions {task.choices}")
    low, high = _get_configured_bounds(raw, config)
    if low is not None:
        _reject_actions(raw, raw.actions < low - BOUND_TOLERANCE * abs(low), f"is below action_low={low.tolist()}")
    if high is not None:
        _reject_actions(raw, raw.actions > high + BOUND_TOLERANCE * abs(high), f"is above action_high={high.tolist()}")


def get_choices(raw: RawDataset, task: Task | None) -> tuple[int, ...]:
    """Return the values of a single discrete action, or nothing for other actions."""
    if not raw.metadata.discrete:
        return ()
    values = np.unique(raw.actions)
    if len(values) > MAX_CHOICES:
        raise InputError(
            f"{raw.name}: {raw.action_names[0]} takes {len(values):,} values, and a discrete action may take "
            f"{MAX_CHOICES}; set discrete=false for a continuous one"
        )
    return task.choices if task else tuple(int(value) for value in values)


def resolve_bounds(raw: RawDataset, task: Task | None, config: DatasetConfig) -> tuple[Any, Any]:
    """Return the user's bounds, or else the task's or the source's, or else the range of the actions."""
    low, high = _get_configured_bounds(raw, config)
    if low is None or high is None:
        default_low, default_high = _resolve_default_bounds(raw, task)
        low, high = default_low if low is None else low, default_high if high is None else high
    is_integer = np.isin(np.arange(raw.actions.shape[1]), raw.metadata.integer_actions)
    return np.where(is_integer, np.ceil(low), low), np.where(is_integer, np.floor(high), high)


def _reject_actions(raw: RawDataset, is_invalid: np.ndarray, reason: str) -> None:
    if is_invalid.any():
        row, column = divmod(int(is_invalid.argmax()), is_invalid.shape[1])
        location = f"{raw.name}, {raw.locate_row(row)}, column {raw.action_names[column]}"
        raise InputError(f"{location}: {raw.actions[row, column]:g} {reason}")


def _get_configured_bounds(raw: RawDataset, config: DatasetConfig) -> tuple[np.ndarray | None, np.ndarray | None]:
    low = _broadcast_bound("action_low", config.action_low, raw.actions.shape[1])
    high = _broadcast_bound("action_high", config.action_high, raw.actions.shape[1])
    if low is not None and high is not None and (low >= high).any():
        raise InputError(f"action_low={low.tolist()} must be below action_high={high.tolist()}")
    return low, high


def _broadcast_bound(key: str, value: Any, action_size: int) -> np.ndarray | None:
    if value is None:
        return None
    try:
        bound = np.broadcast_to(np.asarray(value, float), action_size)
    except TypeError, ValueError:
        bound = np.full(action_size, np.nan)
    if not np.isfinite(bound).all():
        raise InputError(f"{key}={value!r} must be a finite number, or a list of {action_size}")
    return bound


def _resolve_default_bounds(raw: RawDataset, task: Task | None) -> tuple[np.ndarray, np.ndarray]:
    """Actions beyond finite declared bounds are clipped, as the environment would clip them."""
    declared = (task.action_low, task.action_high) if task else raw.metadata.action_bounds
    minimum, maximum = compute_column_range(raw.actions)
    if not declared:
        return minimum, maximum
    if not np.shape(declared[0]) == np.shape(declared[1]) == minimum.shape:
        raise InputError(f"{raw.name}: it declares bounds {declared}, but has {len(minimum)} action columns")
    low, high = np.where(np.isfinite(declared), declared, [minimum, maximum])
    if (minimum < low - BOUND_TOLERANCE * abs(low)).any() or (maximum > high + BOUND_TOLERANCE * abs(high)).any():
        clipped = raw.actions.clip(low.astype(raw.actions.dtype), high.astype(raw.actions.dtype))
        raw.add_note(f"{np.count_nonzero(clipped != raw.actions):,} action values beyond their bounds are clipped")
        raw.actions = clipped
    return low, high
