"""Stack a short history into each row, for systems where one observation is not the whole state."""

from dataclasses import replace

import numpy as np

from cppo_torch.data.dataset import Dataset, get_padding_action
from cppo_torch.data.statistics import compute_step_indices
from cppo_torch.data.validation import check_size, check_width
from cppo_torch.errors import InputError


def stack_history(data: Dataset, length: int, max_gigabytes: float) -> Dataset:
    """Return `data` with the rows that `History` builds for the same episodes, `length` observations each."""
    if length == 1:
        return data
    spec, episode_count = data.spec, len(data.episode_starts)
    observation_size, stride = len(spec.observation_names), len(spec.observation_names) + len(spec.action_names)
    width, dtype = observation_size + (length - 1) * stride, np.result_type(data.observations, data.actions)
    check_width(data.name, f"a row with history={length}", width)
    check_size(f"{data.name} with history={length}", 2 * len(data) * width * dtype.itemsize, max_gigabytes)
    if len(data) <= length * episode_count:
        raise InputError(
            f"{data.name}: its episodes average {len(data) / episode_count:.3g} rows, too few for history={length}"
        )
    step_indices = compute_step_indices(data)
    stacked = np.empty((len(data), width), dtype)
    stacked[:, :observation_size] = data.observations
    names = list(spec.observation_names)
    for lag in range(1, length):
        earlier = np.arange(len(data)) - np.minimum(lag, step_indices)
        stacked[:, len(names) : lag * stride] = data.actions[earlier]
        stacked[step_indices < lag, len(names) : lag * stride] = get_padding_action(spec)
        stacked[:, lag * stride : lag * stride + observation_size] = data.observations[earlier]
        names += [f"{name}(t-{lag})" for name in (*spec.action_names, *spec.observation_names)]
    next_stacked = np.concatenate([data.next_observations, data.actions, stacked[:, :-stride]], axis=1, dtype=dtype)
    angles = tuple(lag * stride + angle for lag in range(length) for angle in spec.angles)
    spec = replace(spec, observation_names=tuple(names), angles=angles, history=length)
    return replace(data, observations=stacked, next_observations=next_stacked, spec=spec)
