"""End an episode at each new label and at each gap in time."""

import numpy as np

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.errors import InputError
from cppo_torch.loading.raw_dataset import RawDataset

MAX_JITTER = 0.5  # a time step within this fraction of the median step counts as one step
MAX_INTERPOLATED_STEPS = 5  # resampling interpolates across up to this many median steps
MAX_IRREGULAR_RATIO = 0.2  # with a greater fraction of irregular steps, a source has no period


def split_episodes(raw: RawDataset, config: DatasetConfig) -> None:
    is_labeled = raw.episode_labels is not None
    if raw.episode_labels is not None:
        is_boundary = np.concatenate([[True], raw.episode_labels[:-1] != raw.episode_labels[1:], [True]])
        raw.truncations[:-1] |= is_boundary[1:-1]
        single_rows = np.flatnonzero(is_boundary[:-1] & is_boundary[1:] & ~raw.terminals)
        if len(single_rows) and raw.next_observations is None and config.episode_end != "terminal":
            locations = raw.format_rows(single_rows)
            raw.add_note(
                f"{len(single_rows):,} rows are alone under their episode label, and are dropped ({locations})"
            )
        raw.episode_labels = None
    if raw.times is not None:
        is_gap = _find_time_gaps(raw, np.diff(raw.times), config)
        if raw.episode_end[:-1].any():  # the source marks its episodes by other means
            raw.interrupt_episodes(is_gap)
        raw.truncations |= is_gap
    raw.marks_episodes |= is_labeled or raw.times is not None


def _find_time_gaps(raw: RawDataset, steps: np.ndarray, config: DatasetConfig) -> np.ndarray:
    """Return [n] bool: whether the next row of the episode is not one step later. Also set the source's period."""
    is_inside = ~raw.episode_end[:-1]
    is_forward = is_inside & (steps >= 0)
    if not is_forward.any():
        return np.append(is_inside, False)
    median_step = float(np.median(steps[is_forward][:: max(len(steps) // 100_000, 1)]))
    if median_step == 0:
        repeats = raw.format_rows(np.flatnonzero(is_forward & (steps == 0)) + 1)
        raise InputError(
            f"{raw.name}: most rows repeat the time before them ({repeats}); if several systems share the source, "
            "name columns.episode, and if the clock is coarse, omit columns.time"
        )
    if config.period:
        is_gap = (steps < 0) | (steps > (config.max_gap or MAX_INTERPOLATED_STEPS * median_step))
    else:
        is_gap = (steps < (1 - MAX_JITTER) * median_step) | (steps > (config.max_gap or (1 + MAX_JITTER) * median_step))
        if np.count_nonzero(is_gap & is_forward) > max(MAX_IRREGULAR_RATIO * np.count_nonzero(is_inside), 2):
            raise InputError(
                f"{raw.name}: rows are unevenly spaced in time, usually {median_step:g} s apart but not after "
                f"{raw.format_rows(np.flatnonzero(is_gap & is_inside))}; set period= to resample them"
            )
        is_repeat = is_inside & (steps == 0)  # either of two rows with one time could be its neighbors' neighbor
        is_gap[1:] |= is_repeat[:-1]
        is_gap[:-1] |= is_repeat[1:]
    raw.metadata.period = float(f"{median_step:.6g}")
    is_gap &= is_inside
    if len(indices := np.flatnonzero(is_gap)):
        raw.add_note(f"{len(indices):,} gaps or repeats in time end an episode (after {raw.format_rows(indices)})")
    return np.append(is_gap, False)
