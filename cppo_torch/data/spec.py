"""The meaning of a dataset's columns."""

import math
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cppo_torch.errors import InputError

INPUT_FIELDS = ("history", "observation_names", "action_names", "choices", "action_categories", "angles", "periodic")


@dataclass(frozen=True)
class Spec:
    """Plain JSON that is stored with every run and policy, so its field names are part of the file formats."""

    observation_names: tuple[str, ...]  # a categorical column is one-hot, with one name `column=category` per category
    action_names: tuple[str, ...]
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    choices: tuple[int, ...] = ()  # the values of a single discrete action, ascending; otherwise empty
    angles: tuple[int, ...] = ()  # indices of observations in radians, which the networks see as cosine and sine
    task: str | None = None  # a name for `tasks.find_task`
    termination: str = "neutral"  # what follows a termination: "neutral" (nothing), "goal" or "failure"
    history: int = 1  # observations per row: the newest, then each earlier action and observation (see `History`)
    period: float | None = None  # seconds per step, where the source has a time column
    integer_actions: tuple[int, ...] = ()  # indices of actions that take only whole values; empty if `choices` is set
    action_categories: tuple[str, ...] = ()  # `column=category` of categorical actions, in the order of their codes
    # The indices below are within one observation; `include_lags` adds those of its history.
    periodic: tuple[tuple[int, float], ...] = ()  # the index and the period of each observation that wraps
    exogenous: tuple[int, ...] = ()  # observations that actions do not affect, other than `set_points`
    set_points: tuple[int, ...] = ()  # exogenous observations that affect only the reward and termination
    state_limits: tuple[tuple[int, float | None, float | None], ...] = ()  # an observation's index, low and high
    max_action_change: tuple[tuple[int, float], ...] = ()  # an action's index, and its largest change in one step
    initial_action: tuple[float, ...] = ()  # with `max_action_change`, the default action before an episode's start

    @property
    def cycle_lengths(self) -> dict[int, float]:
        """The period of each angle and each periodic column of a row, by index."""
        periods = {lagged: period for index, period in self.periodic for lagged in self.include_lags([index])}
        return dict.fromkeys(self.angles, math.tau) | periods

    def include_lags(self, indices: Iterable[int]) -> list[int]:
        """Return the indices, within a row, of the observations `indices` and of their earlier values."""
        return [lag * sum(self.sizes) + index for index in indices for lag in range(self.history)]

    @property
    def sizes(self) -> tuple[int, int]:
        """The sizes of one observation and one action, before history is stacked."""
        action_size = len(self.action_names)
        return (len(self.observation_names) + action_size) // self.history - action_size, action_size

    def require_same_inputs(self, other: Spec, name: str, other_name: str, *extra_fields: str) -> None:
        """Raise an `InputError` unless networks that were trained on this spec apply to `other`."""
        for key in (*INPUT_FIELDS, *extra_fields):
            if (expected := getattr(self, key)) != (actual := getattr(other, key)):
                raise InputError(f"{name} has {key}={expected}, but {other_name} has {key}={actual}")
        if self.period and other.period and not math.isclose(self.period, other.period, rel_tol=0.1):
            raise InputError(f"{name} steps every {self.period:g} s, but {other_name} every {other.period:g} s")

    def encode_observation(self, values: Mapping[str, Any]) -> np.ndarray:
        """Return the observation, of shape [sizes[0]], for `values` by column name. Categories become one-hot."""
        names = self.observation_names[: self.sizes[0]]
        encoded = dict(values)
        for column, value in values.items():
            if column not in names and (categories := _get_categories(names, column)):
                category = format_category(value)
                if category not in categories:
                    raise InputError(f"{column}={value!r} must be one of {', '.join(categories)}")
                encoded |= {f"{column}={other}": other == category for other in categories}
        if missing := [name for name in names if name not in encoded]:
            raise InputError(f"the observation has no value for {', '.join(missing)}")
        try:
            return np.array([encoded[name] for name in names], float)
        except (TypeError, ValueError) as error:
            raise InputError(f"the observation {dict(values)} must hold numbers ({error})") from None

    def decode_action(self, action: ArrayLike) -> dict[str, Any]:
        """Return one action's values by column name, with the category in place of a categorical action's code."""
        decoded = {}
        for name, value in zip(self.action_names, np.ravel(action).tolist(), strict=True):
            categories = self.get_action_categories(name)
            decoded[name] = categories[round(value)] if categories else value
        return decoded

    def get_action_categories(self, column: str) -> tuple[str, ...]:
        """Return the categories of an action column in the order of their codes, or none if it is numeric."""
        return _get_categories(self.action_categories, column)


def format_category(value: Any) -> str:
    """Return a category's label, which is the same for 3, 3.0 and "3"."""
    is_whole = isinstance(value, float | np.floating) and float(value).is_integer()
    return unicodedata.normalize("NFKC", str(int(value) if is_whole else value)).strip()


def _get_categories(names: Sequence[str], column: str) -> tuple[str, ...]:
    return tuple(name.removeprefix(f"{column}=") for name in names if name.startswith(f"{column}="))
