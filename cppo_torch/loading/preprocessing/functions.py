"""Label the logged transitions with the user's reward and termination functions."""

from typing import Any

import numpy as np

from cppo_torch.common.imports import import_function
from cppo_torch.data.functions import TransitionFunction, call_transition_function
from cppo_torch.data.validation import check_finite, convert_to_flags
from cppo_torch.errors import InputError
from cppo_torch.loading.raw_dataset import RawDataset

COLUMN_SETTINGS = {"reward": "columns.reward", "termination_function": "columns.terminal"}


def resolve_function(key: str, value: Any) -> TransitionFunction | None:
    """Return the function of the setting `key`. Its `value` is None, a callable, `file.py:name` or `module:name`."""
    if value is None or callable(value):
        return value
    if not str(value).rpartition(":")[0]:
        raise InputError(
            f"{key}={value} must name a function as file.py:name; for a column, set {COLUMN_SETTINGS[key]}"
        )
    return import_function(str(value), f"{key}={value}")


def compute_rewards(raw: RawDataset, function: TransitionFunction) -> np.ndarray:
    rewards = _apply_function(raw, function, "reward")
    check_finite(raw.name, rewards.reshape(-1, 1), ["reward (computed)"], raw.locate_row)
    return rewards


def flag_terminations(raw: RawDataset, function: TransitionFunction) -> None:
    """End an episode wherever `function` is true. It must be true on every terminal row that has a successor."""
    flags = convert_to_flags(
        raw.name, _apply_function(raw, function, "termination"), "terminal (computed)", raw.locate_row
    )
    if len(missed := np.flatnonzero(raw.terminals & np.asarray(raw.has_next_observation) & ~flags)):
        raise InputError(
            f"{raw.name}: termination_function is false on {len(missed):,} terminal rows ({raw.format_rows(missed)}); "
            "correct it, or set columns.terminal=none"
        )
    raw.terminals |= flags
    raw.truncations &= ~flags


def _apply_function(raw: RawDataset, function: TransitionFunction, kind: str) -> np.ndarray:
    """A terminal row with no successor gets its own observation as one."""
    next_observations, has_next_observation = np.asarray(raw.next_observations), np.asarray(raw.has_next_observation)
    if not has_next_observation.all():
        next_observations = np.where(has_next_observation[:, None], next_observations, raw.observations)
    label = f"{raw.name}: the {kind} function"
    return call_transition_function(function, label, raw.observations, raw.actions, next_observations)
