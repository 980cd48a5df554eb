"""Convert rows to transitions, none of which crosses an episode end."""

import numpy as np

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.data.chunks import take_rows
from cppo_torch.errors import InputError
from cppo_torch.loading.preprocessing.reset_detection import select_resets
from cppo_torch.loading.preprocessing.terminals import check_final_rewards
from cppo_torch.loading.raw_dataset import RawDataset
from cppo_torch.tasks import Task

SAMPLE_ROWS = 2048
MAX_ORDINARY_RATIO = 2  # of `_compute_change_ratios`
MIN_RESET_RATIO = 4


def build_transitions(raw: RawDataset, task: Task | None, config: DatasetConfig) -> None:
    """Give every row its successor. A row without one is dropped, unless it is terminal and so needs none."""
    is_reset = np.zeros(len(raw), bool)
    if raw.has_next_observation is not None:
        lacks_successor = ~raw.has_next_observation
    else:
        lacks_successor = raw.episode_end if raw.next_observations is None else _find_false_successors(raw, task)
        is_reset[select_resets(raw, task, config.cut_jumps)] = True
        lacks_successor |= is_reset
        if config.episode_end == "terminal":
            raw.terminals |= is_reset
    if raw.successor_is_missing is not None:
        lacks_successor |= raw.successor_is_missing
    drop_mask = lacks_successor & ~raw.terminals
    if drop_mask.all():
        raise InputError(
            f"{raw.name}: no row is followed by another of its episode, so there are no transitions; "
            "for one-step episodes, set episode_end=terminal"
        )
    if config.episode_end is None and not config.reward_delay:
        check_final_rewards(raw, drop_mask if raw.incomplete is None else drop_mask & ~raw.incomplete)
    is_incomplete = drop_mask & (False if raw.incomplete is None else raw.incomplete)
    raw.truncations[:-1] |= drop_mask[1:]
    raw.truncations[-1] = True
    raw.truncations &= ~raw.terminals
    raw.has_next_observation = ~lacks_successor
    raw.times = raw.interrupted = raw.incomplete = raw.successor_is_missing = None
    successors = None
    if raw.next_observations is None:  # a terminal row gets its own observation
        indices = np.flatnonzero(~drop_mask)
        indices += raw.has_next_observation[~drop_mask]
        successors = take_rows(raw.observations, indices)
    raw.drop_rows(missing_value=is_incomplete, reset=drop_mask & is_reset, no_successor=drop_mask)
    if successors is not None:
        raw.next_observations = successors


def _find_false_successors(raw: RawDataset, task: Task | None) -> np.ndarray:
    """Return [n] bool: whether the stored successor is the start of another episode.

    Also end an episode wherever the stored successor differs from the following row.
    """
    is_joined = raw.find_joined_rows()
    if len(unflagged := np.flatnonzero(~(is_joined | raw.episode_end))):
        raw.truncations[unflagged] = raw.marks_episodes = True
        raw.unflagged_end_count += len(unflagged)
        raw.add_note(
            f"{len(unflagged):,} episodes end without a flag, as truncations (after {raw.format_rows(unflagged)})"
        )
    is_false = is_joined & raw.terminals
    terminal_rows = np.flatnonzero(raw.terminals)
    if task and task.terminated:
        is_false[terminal_rows] |= ~task.terminated(np.asarray(raw.next_observations)[terminal_rows])
    elif len(terminal_rows) and (
        2 * np.count_nonzero(is_false) >= len(terminal_rows) or _are_resets(_compute_change_ratios(raw, terminal_rows))
    ):
        is_false[terminal_rows] = True  # as in the output of `d4rl.qlearning_dataset`
    truncated_rows = np.flatnonzero((raw.truncations & ~raw.terminals)[:-1])
    joined_rows = truncated_rows[is_joined[truncated_rows]]
    if 2 * len(joined_rows) >= len(truncated_rows) > 0:
        # With ordinary steps at the truncations, one continuous run was divided into episodes.
        is_false[joined_rows] = (_compute_change_ratios(raw, joined_rows) > MAX_ORDINARY_RATIO).any()
    return is_false


def _compute_change_ratios(raw: RawDataset, indices: np.ndarray) -> np.ndarray:
    """Return the RMS change to the stored successors of `indices`, relative to that of the other non-terminal rows.

    The result has one entry for each column that changes in those other rows.
    """

    def compute_mean_square(rows: np.ndarray) -> np.ndarray:
        rows = rows[:: len(rows) // SAMPLE_ROWS | 1]
        changes = np.asarray(raw.next_observations)[rows] - raw.observations[rows]
        squares: np.ndarray = np.square(changes, dtype=float)
        return squares.sum(axis=0) / max(len(rows), 1)

    is_ordinary = ~raw.terminals
    is_ordinary[indices] = False
    ordinary = compute_mean_square(np.flatnonzero(is_ordinary))
    is_varying: np.ndarray = ordinary > 0
    ratios: np.ndarray = compute_mean_square(indices)[is_varying] / ordinary[is_varying]
    return np.sqrt(ratios)


def _are_resets(change_ratios: np.ndarray) -> bool:
    """A step that terminates may be violent in one column, but a reset is in several."""
    return bool(np.count_nonzero(change_ratios > MIN_RESET_RATIO) >= np.clip(len(change_ratios), 1, 2))
