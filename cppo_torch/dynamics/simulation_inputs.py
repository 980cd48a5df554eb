"""Validate the arguments of `DynamicsModel.simulate`, and convert them to arrays."""

from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cppo_torch.config.validation import validate_value
from cppo_torch.data.dataset import History
from cppo_torch.data.spec import Spec
from cppo_torch.errors import InputError
from cppo_torch.loading.preprocessing.roles import resolve_mapping
from cppo_torch.policies.loader import open_policy


def convert_to_array(name: str, values: Any) -> np.ndarray:
    try:
        array = np.array(values, dtype=float, ndmin=1)
    except TypeError, ValueError:
        raise InputError(f"{name}={values!r} must be an array of numbers") from None
    if not np.isfinite(array).all():
        raise InputError(f"{name} has a value that is not finite, at index {np.argwhere(~np.isfinite(array))[0]}")
    return array


def build_first_row(spec: Spec, observation: Any, initial_action: ArrayLike | None) -> np.ndarray:
    """Return the row, with its history, that a simulation starts from."""
    encoded = spec.encode_observation(observation) if isinstance(observation, Mapping) else observation
    values, names = convert_to_array("observation", encoded), spec.observation_names
    if values.shape == (spec.sizes[0],):
        padding = None if initial_action is None else convert_to_array("initial_action", initial_action).ravel()
        return History(spec, padding).push(values)
    if values.shape != (len(names),):
        raise InputError(f"observation has shape {values.shape}; it must hold {', '.join(names[: spec.sizes[0]])}")
    if initial_action is not None:
        raise InputError("initial_action does not apply, since observation is a row with its history")
    return values


def resolve_actions(
    spec: Spec, actions: Any, steps: int | None, seed: int
) -> tuple[Callable[[np.ndarray, int], np.ndarray], int]:
    """Return a function from rows [samples, row] and a step index to actions [samples, action], and the step count."""
    steps, size = None if steps is None else validate_value("steps", steps, int, ge=1), len(spec.action_names)
    if callable(actions) or isinstance(actions, str | PathLike):
        if steps is None:
            raise InputError("simulating a policy needs steps=")
        policy = open_policy(actions, seed)
        policy.validate_columns(spec, "the model")
        return lambda rows, _: policy.get_actions(rows, spec), steps
    sequence = convert_to_array("actions", actions)
    if sequence.shape == (size,) and steps is not None:
        sequence = np.tile(sequence, (steps, 1))
    elif sequence.ndim == size == 1:
        sequence = sequence[:, None]
    if not len(sequence) or sequence.shape != (steps or len(sequence), size):
        raise InputError(
            f"actions has shape {sequence.shape}; it must be ({steps or 'steps'}, {size}), or one action with steps="
        )
    if spec.choices and not np.isin(sequence, spec.choices).all():
        raise InputError(f"actions must be among {list(spec.choices)}")
    return lambda rows, step: np.tile(sequence[step], (len(rows), 1)), len(sequence)


def resolve_exogenous(spec: Spec, given: Any, first_row: np.ndarray, step_count: int) -> dict[int, np.ndarray]:
    """Return the values [step_count] of every exogenous column, by index."""
    names = spec.observation_names[: spec.sizes[0]]
    values = {index: np.full(step_count, first_row[index]) for index in (*spec.set_points, *spec.exogenous)}
    for index, value in resolve_mapping("simulate", "exogenous", given, names).items():
        array = convert_to_array(f"exogenous.{names[index]}", value)
        if index not in values:
            raise InputError(f"exogenous.{names[index]}: the model was not fitted with that column as exogenous")
        if array.shape not in ((1,), (step_count,)):
            raise InputError(f"exogenous.{names[index]} has shape {array.shape}; it needs 1 or {step_count} values")
        values[index] = np.broadcast_to(array, step_count)
    return values
