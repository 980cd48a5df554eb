"""Call the user's reward and termination functions, `f(observations, actions, next_observations)`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from cppo_torch.errors import InputError

TransitionFunction = Callable[[np.ndarray, np.ndarray, np.ndarray], Any]
# The `load_dataset` keyword of each function, with the `Dataset` attribute that holds it.
FUNCTION_ATTRIBUTES = {"reward": "reward_function", "termination_function": "termination_function"}


def call_transition_function(function: TransitionFunction, label: str, *arrays: np.ndarray) -> np.ndarray:
    """Return the float results [n] of `function` on read-only views of `arrays`. Errors start with `label`."""
    views, row_count = [array.view() for array in arrays], len(arrays[0])
    for view in views:
        view.flags.writeable = False
    try:
        values = np.array(function(*views), dtype=float)
    except Exception as error:
        raise InputError(
            f"{label} failed with {error!r}; "
            "it is called as f(observations, actions, next_observations), with one row per transition in each"
        ) from error
    if values.shape not in ((row_count,), (row_count, 1)):
        raise InputError(f"{label} returned shape {values.shape}, not ({row_count},)")
    return values.reshape(-1)
