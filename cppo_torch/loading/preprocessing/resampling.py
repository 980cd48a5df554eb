"""Resample each episode to a control period."""

import numpy as np

from cppo_torch.data.episodes import count_steps, find_episode_ends, find_episode_starts
from cppo_torch.data.validation import check_size
from cppo_torch.errors import InputError
from cppo_torch.loading.raw_dataset import RawDataset

MAX_LEVELS = 16  # a column with at most this many whole values is a switch or a mode, and is not interpolated
TIME_TOLERANCE = 1e-4  # relative to the period, so that rounding in the clock does not drop an episode's last step


def resample_rows(raw: RawDataset, period: float, max_gigabytes: float) -> None:
    """Replace the rows with steps of `period` seconds.

    Observations are interpolated at each step's start. An action holds until the next row, so a step's action is
    the mean over time, or for a discrete action the value held longest. A step's reward is the sum of its rewards.
    """
    source_period = raw.metadata.period
    if raw.next_observations is not None:
        raise InputError(
            f"{raw.name}: period={period:g} takes successors from the following rows; omit next_observations"
        )
    if source_period is None:
        raise InputError(f"{raw.name}: no episode has two rows, so there is nothing to resample")
    if period < 0.9 * source_period:
        raise InputError(f"{raw.name}: period={period:g} is shorter than the source's own step of {source_period:g} s")
    starts, ends = find_episode_starts(raw.episode_end), find_episode_ends(raw.episode_end)
    row_edges = _compute_row_edges(np.asarray(raw.times), ends, source_period)
    step_counts = np.floor((row_edges[ends] - row_edges[starts]) / period + TIME_TOLERANCE).astype(np.int64) + 1
    row_bytes = 8 * (2 * raw.observations.shape[1] + raw.actions.shape[1])
    check_size(raw.name, float(step_counts.sum()) * row_bytes, max_gigabytes)
    final_steps = np.cumsum(step_counts) - 1
    step_times = np.repeat(row_edges[starts], step_counts) + period * count_steps(step_counts)
    step_times[final_steps] = np.minimum(step_times[final_steps], row_edges[ends])
    step_edges = np.append(step_times, row_edges[-1])  # an episode's last step runs to the next episode's first

    if change := len(step_times) - len(raw):
        raw.row_changes["added_resampling" if change > 0 else "dropped_resampling"] += abs(change)
    tolerance = TIME_TOLERANCE * period
    raw.observations = _interpolate_rows(
        raw.observations, row_edges[:-1], step_times, raw.metadata.cycle_lengths, tolerance
    )
    discrete_columns = (0,) if raw.metadata.discrete else raw.metadata.integer_actions
    actions = [
        (_compute_time_mode if index in discrete_columns else _compute_time_mean)(column, row_edges, step_edges)
        for index, column in enumerate(raw.actions.T)
    ]
    raw.actions = np.column_stack(actions).astype(raw.actions.dtype)
    if raw.rewards is not None:
        raw.rewards = _sum_over_steps(raw.rewards, row_edges, step_edges)
    is_terminal, is_interrupted = raw.terminals[ends], False if raw.interrupted is None else raw.interrupted[ends]
    raw.terminals, raw.truncations, raw.interrupted = np.zeros((3, len(step_times)), bool)
    raw.terminals[final_steps], raw.truncations[final_steps] = is_terminal, ~is_terminal
    raw.interrupted[final_steps] = is_interrupted
    raw.times, raw.metadata.period, raw.shares_memory = None, period, False
    locate_row, source_rows = raw.locate_row, np.searchsorted(row_edges, step_times + tolerance) - 1
    raw.locate_row = lambda index: locate_row(int(source_rows[index]))


def _compute_row_edges(times: np.ndarray, ends: np.ndarray, source_period: float) -> np.ndarray:
    """Return each row's start and the last row's end, on a clock where episodes are `source_period` apart."""
    durations = np.append(np.diff(times), source_period)
    durations[ends] = source_period
    return np.append(0, np.cumsum(durations))


def _interpolate_rows(
    values: np.ndarray, times: np.ndarray, step_times: np.ndarray, cycle_lengths: dict[int, float], tolerance: float
) -> np.ndarray:
    before = np.searchsorted(times, step_times + tolerance) - 1
    after = np.minimum(before + 1, len(times) - 1)
    fraction = (step_times - times[before]).clip(0) / np.maximum(times[after] - times[before], tolerance)
    start = values[before]
    change = values[after] - start
    for index, length in cycle_lengths.items():
        change[:, index] = (change[:, index] + length / 2) % length - length / 2
    for column in np.flatnonzero((start == start.round()).all(axis=0)):
        if len(np.unique(start[:, column])) <= MAX_LEVELS:
            change[:, column] = 0
    return (start + fraction[:, None] * change).astype(values.dtype)


def _sum_over_steps(amounts: np.ndarray, row_edges: np.ndarray, step_edges: np.ndarray) -> np.ndarray:
    """Distribute each row's amount evenly over its duration, and return the total in each step."""
    totals = np.append(0, np.cumsum(amounts, dtype=np.float64))
    return np.diff(np.interp(step_edges, row_edges, totals))


def _compute_time_mean(values: np.ndarray, row_edges: np.ndarray, step_edges: np.ndarray) -> np.ndarray:
    integrals = _sum_over_steps(values * np.diff(row_edges), row_edges, step_edges)
    return (integrals / np.diff(step_edges)).clip(values.min(), values.max())


def _compute_time_mode(values: np.ndarray, row_edges: np.ndarray, step_edges: np.ndarray) -> np.ndarray:
    best_values, longest = np.zeros((2, len(step_edges) - 1))
    for value in np.unique(values):
        durations = _sum_over_steps((values == value) * np.diff(row_edges), row_edges, step_edges)
        best_values[durations > longest], longest = value, np.maximum(durations, longest)
    return best_values
