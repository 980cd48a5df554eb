"""Reorder a source's rows so that each episode is contiguous and runs forward in time."""

import numpy as np

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.data.chunks import compare_rows
from cppo_torch.data.episodes import find_episode_starts
from cppo_torch.errors import InputError
from cppo_torch.loading.raw_dataset import RawDataset

MAX_ENVIRONMENTS = 64  # the most parallel environments that are detected
SAMPLE_ROWS = 1024
MAX_SAMPLE_COLUMNS = 32
MIN_STEPS_PER_ENVIRONMENT = 16
MAX_INTERLEAVED_RUN = 20  # mean rows per run of one label, below which recurring labels are suspicious


def order_rows(raw: RawDataset, config: DatasetConfig) -> None:
    if raw.times is not None and (lacks_time := np.isnan(raw.times)).any():
        if lacks_time.all():
            raise InputError(f"{raw.name}: the time column, {config.columns.time}, is empty")
        indices = np.flatnonzero(lacks_time)
        raw.add_note(f"{len(indices):,} rows have no time, and are dropped ({raw.format_rows(indices)})")
        raw.drop_rows(missing_value=lacks_time)
    if raw.episode_labels is not None:
        if _are_labels_interleaved(raw, raw.episode_labels) if config.interleaved is None else config.interleaved:
            raw.reorder_rows(np.argsort(raw.episode_labels, kind="stable"))
    elif not raw.is_ordered and (environment_count := config.num_envs or _detect_environment_count(raw)) > 1:
        raw.episode_labels = np.arange(len(raw)) % environment_count
        raw.reorder_rows(np.argsort(raw.episode_labels, kind="stable"))
    if raw.times is not None:
        _sort_by_time(raw)
        _drop_duplicates(raw)


def _are_labels_interleaved(raw: RawDataset, labels: np.ndarray) -> bool:
    """Return whether a label that recurs continues its episode, rather than starting a new one."""
    run_labels = labels[find_episode_starts(np.append(labels[:-1] != labels[1:], True))]
    label_count = len(np.unique(run_labels))
    if label_count == len(run_labels):
        return False
    if 2 * len(run_labels) > len(labels) + 1:
        return True
    order = np.argsort(labels, kind="stable")
    has_same_label = labels[order[:-1]] == labels[order[1:]]
    is_recurrence = has_same_label & (np.diff(order) > 1)
    before, after = order[:-1][is_recurrence], order[1:][is_recurrence]
    if raw.times is not None:  # a recurrence that does not continue in time is split again, as a gap
        steps = abs(np.diff(raw.times[order]))
        return bool((steps[is_recurrence] <= 1.5 * np.median(steps[has_same_label & ~is_recurrence])).any())
    if raw.next_observations is not None:
        return bool(compare_rows(raw.next_observations[before], raw.observations[after]).mean() > 0.5)
    unflagged = after[~raw.episode_end[before]]
    if len(unflagged) >= 3 * label_count and len(labels) < MAX_INTERLEAVED_RUN * len(run_labels):
        raise InputError(
            f"{raw.name}: episode labels recur {len(unflagged):,} times ({raw.format_rows(unflagged)}); "
            "set interleaved=true if each label is one episode, or interleaved=false if each run of a label is one"
        )
    if len(unflagged):
        raw.add_note(
            f"a label that recurs starts a new episode, unless interleaved=true ({raw.format_rows(unflagged)})"
        )
    return False


def _detect_environment_count(raw: RawDataset) -> int:
    """Return the number of environments whose rows alternate, if stored successors prove it, or raise if suspected."""
    if raw.times is not None or raw.terminals.all():
        return 1
    head = raw.observations[:SAMPLE_ROWS]
    lags = range(2, min(MAX_ENVIRONMENTS, len(head) // MIN_STEPS_PER_ENVIRONMENT) + 1)
    if raw.next_observations is not None:
        if raw.find_joined_rows()[:SAMPLE_ROWS].mean() < 0.5:
            for lag in lags:
                if compare_rows(raw.next_observations[: len(head) - lag], head[lag:]).mean() > 0.75:
                    raw.add_note(f"the rows of {lag} environments alternate, and are separated")
                    return lag
        return 1
    head = head[:, (head % 1 > 0).any(axis=0) & (np.ptp(head, axis=0) > 0)][:, :MAX_SAMPLE_COLUMNS]
    if not (head.size and lags):
        return 1
    head = head / head.std(axis=0, dtype=float)
    distances = [np.abs(head[1:] - head[:-1]).mean()]  # in standard deviations, at each lag from 1
    episode_length = np.median(np.diff(find_episode_starts(raw.episode_end[:SAMPLE_ROWS]), append=len(head)))
    for lag in lags if distances[0] > 0.15 else ():
        distance = np.abs(head[lag:] - head[:-lag]).mean()
        # In a cycle, unlike among parallel environments, adjacent rows are much closer than rows half a lag apart.
        if distance < 0.5 * min(distances) and distances[0] > 0.4 * max(distances) and lag != episode_length:
            raise InputError(
                f"{raw.name}: rows do not follow each other, but each resembles the one {lag} rows earlier; "
                f"set num_envs={lag} if {lag} environments alternate, or num_envs=1 if the rows are in order"
            )
        distances.append(distance)
    return 1


def _compare_adjacent_labels(raw: RawDataset) -> np.ndarray:
    labels = raw.episode_labels
    return np.ones(len(raw) - 1, bool) if labels is None else labels[:-1] == labels[1:]


def _sort_by_time(raw: RawDataset) -> None:
    """Reverse an export that is newest first, and sort other disorder. A clock that restarts moves no row."""
    assert raw.times is not None
    has_same_label, steps = _compare_adjacent_labels(raw), np.diff(raw.times)
    if not (is_backward := has_same_label & (steps < 0)).any():
        return
    runs = np.append(0, np.cumsum(~has_same_label))
    if np.count_nonzero(is_backward) > 3 * np.count_nonzero(has_same_label & (steps > 0)):
        # Unlike sorting, reversing preserves the order within the hour that repeats when daylight saving time ends.
        raw.reorder_rows(np.lexsort((-np.arange(len(raw)), runs)))
        raw.add_note("rows are newest first, and are reversed")
        steps = np.diff(raw.times)
        is_backward = has_same_label & (steps < 0)
    max_count = np.count_nonzero(has_same_label) / 4
    is_shuffled = np.count_nonzero(is_backward) > max_count
    if not is_shuffled and not (is_backward & ~raw.episode_end[:-1] & (raw.times[1:] != raw.times[0])).any():
        return
    order = np.lexsort((raw.times, runs))
    sorted_steps = np.diff(raw.times[order])[has_same_label]
    if is_shuffled:
        is_one_clock = np.count_nonzero(sorted_steps == 0) <= max_count
    else:
        is_one_clock = sorted_steps.min() > np.median(steps[has_same_label]) / 2
    if is_one_clock:
        raw.reorder_rows(order)
        raw.add_note("rows are out of order, and are sorted by time")


def _drop_duplicates(raw: RawDataset) -> None:
    """Drop each row that repeats the previous row's time and all of its values."""
    assert raw.times is not None
    indices = np.flatnonzero(raw.times[1:] == raw.times[:-1]) + 1
    for array in raw.get_arrays().values():
        indices = indices[(array[indices] == array[indices - 1]).all(axis=tuple(range(1, array.ndim)))]
    if len(indices):
        raw.add_note(f"{len(indices):,} rows repeat the previous row, and are dropped ({raw.format_rows(indices)})")
        raw.drop_rows(duplicate=np.isin(np.arange(len(raw)), indices))
