"""Termination rules: next observations `[..., d]` to `bool [...]`, on NumPy arrays and torch tensors alike.

Each rule negates the condition for continuing, so a NaN ends the episode. Columns are counted from the
left, so a rule also reads a row with stacked history.
"""

import math
from collections.abc import Callable
from typing import Any

TerminationRule = Callable[[Any], Any]


def _is_bounded(values: Any, limit: float = math.inf) -> Any:
    return (abs(values) < limit).all(-1)


def never(observations: Any) -> Any:
    return observations[..., 0] > math.inf


def is_hopper_terminal(observations: Any) -> Any:
    return ~(
        (observations[..., 0] > 0.7) & (abs(observations[..., 1]) < 0.2) & _is_bounded(observations[..., :11], 100)
    )


def is_walker2d_terminal(observations: Any) -> Any:
    return ~(
        (observations[..., 0] > 0.8)
        & (observations[..., 0] < 2)
        & (abs(observations[..., 1]) < 1)
        & _is_bounded(observations[..., :17])
    )


def is_ant_terminal(observations: Any) -> Any:
    return ~((observations[..., 0] >= 0.2) & (observations[..., 0] <= 1) & _is_bounded(observations[..., :27]))


def is_pen_terminal(observations: Any) -> Any:
    return ~((observations[..., 26] >= 0.075) & _is_bounded(observations[..., :45]))


def is_cartpole_terminal(observations: Any) -> Any:
    return ~(
        (abs(observations[..., 0]) <= 2.4)
        & (abs(observations[..., 2]) <= math.radians(12))
        & _is_bounded(observations[..., :4])
    )
