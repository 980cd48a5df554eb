"""Validate a source's numbers, and drop the rows that have missing values."""

from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.data.chunks import compute_column_range
from cppo_torch.data.validation import MAX_MAGNITUDE, RowLocator, check_finite
from cppo_torch.errors import InputError
from cppo_torch.loading.raw_dataset import RawDataset

MISSING_ADVICE = "; if it marks a missing value, set missing_values=[{value}]"
OUTLIER_ADVICE = MISSING_ADVICE + ", and if it is real, set outlier_ratio=null"
# Numbers that instruments and exports commonly write for "no reading".
SENTINELS = (999, 999.25, 999.9, 9999, 9999.9, 99999, 999999, 32767, 32768, 65535)
MIN_SENTINEL_RATIO = 3  # a sentinel's distance from the median, relative to that of every other value
MIN_OUTLIER_GAP = 30  # the same ratio for any other outlier
REWARD_TOLERANCE = 1000  # factor on `outlier_ratio` for rewards, where rare large values are normal
SAMPLE_ROWS = 1024
MIN_ROWS = 20


def validate_values(raw: RawDataset, config: DatasetConfig) -> bool:
    """Replace `config.missing_values` with NaN, reject invalid numbers and outliers, and return whether any is NaN."""
    sentinels = []
    for text in config.missing_values:
        with suppress(ValueError):  # words are handled where text is parsed
            sentinels.append(float(text))
    allows_nan = raw.nan_is_missing or bool(np.isnan(sentinels).any())
    column_names = {
        "observations": raw.observation_names,
        "actions": raw.action_names,
        "rewards": (raw.reward_name,),
        "next_observations": tuple(f"next {name}" for name in raw.observation_names),
    }
    has_missing_values, ranges = False, {}
    for key, names in column_names.items():
        if (array := getattr(raw, key)) is None:
            continue
        values, missing_mask = array.reshape(len(raw), -1), None
        if sentinels:
            is_numeric = [name.removeprefix("next ") not in raw.metadata.categories for name in names]
            missing_mask = np.isin(values, np.array(sentinels).astype(values.dtype)) & is_numeric
            setattr(raw, key, np.where(missing_mask, np.nan, values).reshape(array.shape))
        locate_row = raw.locate_row
        if key == "next_observations" and raw.has_next_observation is None:
            indices = np.flatnonzero(~raw.find_joined_rows())  # the other rows are observations, which are valid
            values, missing_mask = values[indices], None if missing_mask is None else missing_mask[indices]
            locate_row = _select_locations(raw.locate_row, indices)
        minimum, maximum = compute_column_range(values)
        if allows_nan and np.isnan(minimum).any():
            missing_mask = np.isnan(values) if missing_mask is None else missing_mask | np.isnan(values)
        if missing_mask is not None and missing_mask.any():
            has_missing_values = True
            values = _fill_with_median(values, missing_mask)
            minimum, maximum = compute_column_range(values)
        if not np.maximum(-minimum, maximum).max() <= MAX_MAGNITUDE:
            check_finite(raw.name, values, names, locate_row, MISSING_ADVICE)
        ranges[key] = np.stack([minimum, maximum])
        if config.outlier_ratio and len(values) >= MIN_ROWS and key != "next_observations":
            max_ratio = config.outlier_ratio * (REWARD_TOLERANCE if key == "rewards" else 1)
            _check_outliers(raw, values, ranges[key], names, max_ratio)
    if config.outlier_ratio and len(raw) >= MIN_ROWS and raw.has_next_observation is None:
        _check_final_successors(raw, ranges["observations"], config.outlier_ratio)
    return has_missing_values


def _check_final_successors(raw: RawDataset, observation_range: np.ndarray, max_ratio: float) -> None:
    """Reject an outlier in a stored successor that is not also an observation, unless its row is terminal."""
    if raw.next_observations is None:
        return
    indices = np.flatnonzero(~raw.find_joined_rows() & ~raw.terminals)
    successors, (low, high) = raw.next_observations[indices], observation_range
    distances = np.maximum(low - successors, successors - high)
    is_sentinel = np.isin(np.abs(successors).astype(np.float32), np.float32(SENTINELS))
    is_outlier = (high > low) & (distances > np.where(is_sentinel, MIN_SENTINEL_RATIO, max_ratio) * (high - low))
    if is_outlier.any():
        row, column = np.argwhere(is_outlier)[0].tolist()
        raise InputError(
            f"{raw.name}, {raw.locate_row(int(indices[row]))}, column next {raw.observation_names[column]}: "
            f"{successors[row, column]:g} is far outside the observations"
            f"{OUTLIER_ADVICE.format(value=str(successors[row, column]))}"
        )


def _select_locations(locate_row: RowLocator, indices: np.ndarray) -> RowLocator:
    return lambda index: locate_row(int(indices[index]))


def _fill_with_median(values: np.ndarray, missing_mask: np.ndarray) -> np.ndarray:
    filled = values.copy()
    for column in np.flatnonzero(missing_mask.any(axis=0)):
        present = values[~missing_mask[:, column] & np.isfinite(values[:, column]), column]
        filled[missing_mask[:, column], column] = np.median(present[:SAMPLE_ROWS]) if len(present) else 0
    return filled


def _check_outliers(
    raw: RawDataset, values: np.ndarray, extremes: np.ndarray, names: Sequence[str], max_ratio: float
) -> None:
    """Reject a sentinel or an extreme outlier, either of which would shrink its column to nothing when normalized.

    A column's usual range lies between its 5th and 95th percentiles. `extremes` [2, width] are its minimum and maximum.
    """
    sample = np.sort(values[:: max(len(values) // SAMPLE_ROWS, 1) | 1], axis=0).astype(float)
    low, median, high = sample[[len(sample) // 20, len(sample) // 2, -1 - len(sample) // 20]]
    is_sentinel = np.isin(np.abs(extremes).astype(np.float32), np.float32(SENTINELS))
    is_far = (high > low) & (np.abs(extremes - median) > min(max_ratio, MIN_OUTLIER_GAP) * (high - low))
    for side, column in np.argwhere(is_sentinel | is_far).tolist():
        cells, value = values[:, column], extremes[side, column]
        if is_sentinel[side, column]:
            is_outlier = cells == value
            others = cells[~is_outlier]
            usual_range = float(np.ptp(others)) if len(others) else 0
            is_error = usual_range > 0 and np.abs(others - value).min() > MIN_SENTINEL_RATIO * usual_range
            is_reported = is_error
        else:
            distances, usual_range = np.abs(cells - median[column]), high[column] - low[column]
            is_outlier = distances > abs(value - median[column]) / MIN_OUTLIER_GAP
            is_reported = distances[is_outlier].min() > MIN_OUTLIER_GAP / 3 * distances[~is_outlier].max()
            is_error = is_reported and abs(value - median[column]) > max_ratio * usual_range
        if not is_reported:
            continue
        indices, others = np.flatnonzero(is_outlier), cells[~is_outlier]
        finding = f"is far outside the column's other values, {others.min():g} to {others.max():g}"
        text = str(cells[int(np.argmax(cells == value))])
        if is_error:
            raise InputError(
                f"{raw.name}, {raw.format_rows(indices)}, column {names[column]}: {value:g} {finding}"
                f"{OUTLIER_ADVICE.format(value=text)}"
            )
        if names[column] != raw.reward_name:
            raw.add_note(f"{value:g} in column {names[column]} {finding}, and is kept ({raw.format_rows(indices)})")


def drop_incomplete_rows(raw: RawDataset, keep_successors: bool) -> None:
    """Drop each row with a NaN, and end the episode before it.

    With `keep_successors`, a row whose observation is complete first serves as the successor of the previous row.
    """
    lacks_observation = np.isnan(raw.observations).any(axis=1)
    lacks_action = np.isnan(raw.actions).any(axis=1)
    lacks_reward = np.zeros(len(raw), bool) if raw.rewards is None else np.isnan(raw.rewards)
    is_incomplete = lacks_observation | lacks_action | lacks_reward
    if is_incomplete.all():
        matrices = (raw.observations, raw.actions, np.zeros(len(raw)) if raw.rewards is None else raw.rewards)
        counts = np.isnan(np.column_stack(matrices)).sum(axis=0)
        name = (*raw.observation_names, *raw.action_names, raw.reward_name)[counts.argmax()]
        raise InputError(f"{raw.name}: no row is complete; column {name} is missing in {counts.max():,} rows")
    if len(indices := np.flatnonzero(is_incomplete)):
        raw.add_note(
            f"{len(indices):,} rows with a missing value end an episode, and are dropped ({raw.format_rows(indices)})"
        )
    is_successor = np.zeros(len(raw), bool)
    if raw.next_observations is not None:
        raw.successor_is_missing = np.isnan(raw.next_observations).any(axis=1)
        raw.next_observations = np.where(raw.successor_is_missing[:, None], raw.observations, raw.next_observations)
    elif keep_successors:
        is_successor[1:] = (is_incomplete & ~lacks_observation)[1:] & ~(is_incomplete | raw.episode_end)[:-1]
        # A terminal row with only an observation is the state in which the previous action ended the episode.
        is_final_state = is_successor & raw.terminals & lacks_action & (lacks_reward | (raw.rewards is None))
        raw.terminals[:-1] |= is_final_state[1:]
        raw.terminals &= ~is_successor
        raw.interrupt_episodes(is_successor)
        raw.incomplete, previous = is_successor, np.arange(len(raw)) - is_successor
        raw.actions = raw.actions[previous]  # placeholders, since these rows never become transitions
        raw.rewards = None if raw.rewards is None else raw.rewards[previous]
    drop_mask = is_incomplete & ~is_successor
    raw.interrupt_episodes(np.append(drop_mask[1:], False))
    raw.drop_rows(missing_value=drop_mask)
