"""Convert between Gymnasium spaces and flat rows of numbers, in the layout of `flatten.iterate_leaves`."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from cppo_torch.errors import InputError


def get_leaf_spaces(space: Space) -> list[Space]:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return [leaf for child in _get_children(space) for leaf in get_leaf_spaces(child)]
    return [space]


def _get_children(space: spaces.Dict | spaces.Tuple) -> list[Space]:
    return [space[key] for key in sorted(space.spaces)] if isinstance(space, spaces.Dict) else list(space)


def compute_flat_size(space: Space) -> int:
    shapes = [leaf.shape for leaf in get_leaf_spaces(space)]
    if None in shapes:
        raise InputError(f"observations and actions must be numbers of a fixed count, not {space}")
    return sum(int(np.prod(shape or ())) for shape in shapes)


def compute_flat_bounds(space: Space) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return `(low, high, is_integer)` of an action space, each of shape [flat size]."""
    bounds = [
        (np.ravel(low), np.ravel(high), np.full(np.size(low), np.dtype(leaf.dtype).kind != "f"))
        for leaf in get_leaf_spaces(space)
        for low, high in [_get_bounds(leaf)]
    ]
    low, high, is_integer = map(np.concatenate, zip(*bounds, strict=True))
    return low.astype(float), high.astype(float), is_integer


def unflatten_action(space: Space, row: np.ndarray) -> Any:
    """Return the element of `space` nearest to the flat action `row`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        children = _get_children(space)
        rows = np.split(row, np.cumsum([compute_flat_size(child) for child in children])[:-1])
        parts = tuple(map(unflatten_action, children, rows, strict=True))
        return dict(zip(sorted(space.spaces), parts, strict=True)) if isinstance(space, spaces.Dict) else parts
    low, high = _get_bounds(space)
    values = row if np.dtype(space.dtype).kind == "f" else np.round(row)
    action = values.reshape(space.shape or ()).clip(low, high).astype(space.dtype)
    return int(action) if isinstance(space, spaces.Discrete) else action


def _get_bounds(space: Space) -> tuple[Any, Any]:
    match space:
        case spaces.Box():
            return space.low, space.high
        case spaces.Discrete():
            return space.start, space.start + space.n - 1
        case spaces.MultiDiscrete():
            return space.start, space.start + space.nvec - 1
        case spaces.MultiBinary():
            return np.zeros(space.shape), np.ones(space.shape)
    raise InputError(f"actions must be Box, Discrete, MultiDiscrete or MultiBinary spaces, not {space}")
