"""Offline transitions in the user's units: the result of loading and the input of training."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cppo_torch.data.episodes import find_episode_starts
from cppo_torch.data.functions import FUNCTION_ATTRIBUTES, TransitionFunction
from cppo_torch.data.spec import Spec
from cppo_torch.errors import InputError


@dataclass(frozen=True, eq=False)
class Dataset:
    """Validated, finite transitions, with each episode's rows contiguous and in order."""

    observations: np.ndarray  # [n, d], float32 or float64
    actions: np.ndarray  # [n, a]; a discrete action is one column that holds values of `spec.choices`
    rewards: np.ndarray  # [n]
    next_observations: np.ndarray  # [n, d]; finite but meaningless where `has_next_observation` is false
    terminals: np.ndarray  # [n] bool: the task ended here
    truncations: np.ndarray  # [n] bool: the episode ends here, but the task would have continued
    has_next_observation: np.ndarray  # [n] bool; false only on terminal rows, whose successor many sources lack
    spec: Spec
    name: str = "arrays"  # the source, for messages and reports
    notes: tuple[str, ...] = ()  # one sentence for each thing that the loader dropped or reinterpreted
    unflagged_ends: int = 0  # episode ends that the source did not flag
    # "read", "kept", and one "dropped_<reason>" or "added_<reason>" per reason: read + added = kept + dropped.
    # Empty if the dataset did not come from the loader.
    row_counts: Mapping[str, int] = field(default_factory=dict)
    source: tuple[str, ...] | None = None  # the absolute paths or the names that were read; None for objects in memory
    load_options: Mapping[str, Any] = field(default_factory=dict)  # the non-default keywords, as JSON, without code
    reward_function: TransitionFunction | None = None  # it computed `rewards`, and also applies to model steps
    termination_function: TransitionFunction | None = None  # likewise for `terminals`

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def function_keys(self) -> list[str]:
        """The keywords of `load_dataset` that were given a function."""
        return [key for key, attribute in FUNCTION_ATTRIBUTES.items() if getattr(self, attribute) is not None]

    @property
    def episode_starts(self) -> np.ndarray:
        """The index of each episode's first row."""
        return find_episode_starts(self.terminals | self.truncations)


class History:
    """Converts a live stream of observations into rows with the layout of `Dataset.observations`.

    A row is `[o(t), a(t-1), o(t-1), a(t-2), o(t-2), ...]`, with `spec.history` observations; at 1 it is `o(t)` alone.
    An episode is padded with its first observation and with `initial_action`, the actuators' present position.
    That defaults to `spec.initial_action`, or else to the valid action nearest to zero.
    Leading axes are preserved, so one History serves a batch of environments that start together.

        history = History(policy.spec)
        action = policy(history.push(first_observation))
        action = policy(history.push(observation, action))
    """

    def __init__(self, spec: Spec, initial_action: ArrayLike | None = None) -> None:
        self._lag_count, self._action_size = spec.history - 1, len(spec.action_names)
        self._padding_action = np.atleast_1d(get_padding_action(spec) if initial_action is None else initial_action)
        if self._padding_action.shape[-1] != self._action_size:
            raise InputError(f"initial_action={initial_action!r} must have one value for each of {spec.action_names}")
        self._row: np.ndarray | None = None

    def reset(self) -> None:
        """Clear the history, so that the next observation starts an episode."""
        self._row = None

    def push(self, observation: ArrayLike, action: ArrayLike | None = None) -> np.ndarray:
        """Return the row for `observation`, which `action` led to. Without `action`, start an episode."""
        current = np.asarray(observation)
        if not self._lag_count:
            return current
        action_shape = (*current.shape[:-1], self._action_size)
        if self._row is None or action is None:
            lags = [np.broadcast_to(self._padding_action, action_shape), current] * self._lag_count
        else:
            lags = [np.reshape(action, action_shape), self._row[..., : -(current.shape[-1] + action_shape[-1])]]
        self._row = np.concatenate([current, *lags], axis=-1)
        return self._row.copy()


def get_padding_action(spec: Spec) -> np.ndarray:
    """Return the action before an episode's start: `spec.initial_action`, or else the valid one nearest to zero."""
    if spec.initial_action:
        return np.array(spec.initial_action)
    if spec.choices:
        return np.array([min(spec.choices, key=abs)], dtype=float)
    return np.clip(0.0, spec.action_low, spec.action_high)


def make_column_names(prefix: str, count: int) -> tuple[str, ...]:
    return tuple(f"{prefix}[{index}]" for index in range(count))
