"""Find resets that a source does not mark, and decide whether to cut them, to keep them or to ask the user."""

from collections import Counter

import numpy as np

from cppo_torch.data.episodes import count_steps, find_episode_ends, find_episode_starts
from cppo_torch.errors import InputError
from cppo_torch.loading.preprocessing.anomaly_score import MAX_COLUMNS, LinearAnomalyScorer
from cppo_torch.loading.raw_dataset import RawDataset
from cppo_torch.tasks import Task

SAMPLE_ROWS = 2048
MIN_ROWS = 40
MIN_SCORE = 0.05  # of a jump, where two unrelated rows score 1
MIN_CONTRAST = 5.0  # of an isolated jump's score to those of the neighboring steps
MAX_MEDIAN_SCORE = 1 / 8  # with a higher median, an isolated jump cannot be distinguished from noise
MIN_PERIOD = 8
MIN_RESET_DISTANCE = 0.25  # a reset's RMS change in a column, relative to that between unrelated rows
MIN_REDRAWN_RATIO = 0.8  # the fraction of columns that must change that much


def select_resets(raw: RawDataset, task: Task | None, cut_jumps: bool | None) -> np.ndarray:
    """Return the rows whose transition is to be cut as a reset, or raise if the evidence is not decisive."""
    if cut_jumps is False or (cut_jumps is None and raw.marks_episodes):
        return np.zeros(0, int)
    jumps, is_decisive = _find_jumps(raw)
    if not len(jumps):
        return jumps
    if cut_jumps is None and (raw.terminals.any() or raw.next_observations is not None):
        # The source has structure, but no time limits. Only the task's step limit can add those.
        time_limits = _find_task_time_limits(raw, task, jumps)
        if len(kept := np.setdiff1d(jumps, time_limits)):
            raw.add_note(
                f"the state jumps after {len(kept):,} rows, which cut_jumps=true cuts ({raw.format_rows(kept)})"
            )
        jumps = time_limits
    elif cut_jumps is None and not is_decisive:
        raise InputError(
            f"{raw.name}: the state jumps after {len(jumps):,} rows ({raw.format_rows(jumps)}), and nothing marks "
            "episodes. Set cut_jumps=true if these are resets, or cut_jumps=false if they are the system's own "
            "behavior; or name columns.episode, columns.terminal or columns.time"
        )
    if len(jumps):
        raw.unflagged_end_count += len(jumps)
        raw.add_note(
            f"{len(jumps):,} unflagged resets are cut, unless cut_jumps=false (after {raw.format_rows(jumps)})"
        )
    return jumps


def _find_task_time_limits(raw: RawDataset, task: Task | None, jumps: np.ndarray) -> np.ndarray:
    """Return the rows at which episodes pass the task's step limit, if at least half of them are among `jumps`."""
    if not (task and task.step_limit):
        return jumps[:0]
    starts, ends = find_episode_starts(raw.episode_end), find_episode_ends(raw.episode_end)
    rows = _get_time_limit_rows(starts, ends, task.step_limit, task.step_limit)
    return rows if 2 * np.count_nonzero(np.isin(rows, jumps)) >= len(rows) else rows[:0]


def _find_jumps(raw: RawDataset) -> tuple[np.ndarray, bool]:
    """Return the rows after which the state jumps as at a reset, and whether the evidence is decisive.

    It is decisive if the jumps come at a fixed period, as time limits do, and the whole state is drawn anew.
    """
    episode_end = raw.episode_end
    sample = np.random.default_rng(0).choice(len(raw), min(len(raw), SAMPLE_ROWS), replace=False)
    sample = sample[~episode_end[sample]]
    if len(sample) < max(MIN_ROWS, 4 * min(raw.observations.shape[1] + raw.actions.shape[1], MAX_COLUMNS)):
        return sample[:0], False
    scorer = LinearAnomalyScorer(raw, sample)
    if not len(scorer.target_columns):
        return sample[:0], False
    scores = scorer.compute_scores()
    scores[episode_end] = 0
    median_score, high_score = np.quantile(scores[sample], [0.5, 0.8])
    candidates = np.flatnonzero(scores > max(MIN_SCORE, 2 * high_score))
    jumps = periodic = _find_periodic_jumps(episode_end, candidates, scores, high_score, scorer)
    if median_score < MAX_MEDIAN_SCORE and not scorer.is_discrete:
        jumps = np.union1d(periodic, _find_isolated_jumps(candidates, scores, median_score, scorer))
    if not len(jumps) or _are_caused_by_actions(raw.actions[jumps], raw.actions[np.setdiff1d(sample, jumps)]):
        return jumps[:0], False
    return jumps, len(jumps) == len(periodic) and _is_state_redrawn(scorer, periodic[:SAMPLE_ROWS], sample)


def _are_caused_by_actions(jump_actions: np.ndarray, other_actions: np.ndarray) -> bool:
    """Return whether nearly every jump follows an unusual action, such as an order or a repair."""
    low, high = np.quantile(other_actions, [0.05, 0.95], axis=0)
    is_unusual = (jump_actions < low - (high - low) / 2) | (jump_actions > high + (high - low) / 2)
    return bool(is_unusual.any(axis=1).mean() > 0.9)


def _is_state_redrawn(scorer: LinearAnomalyScorer, jumps: np.ndarray, sample: np.ndarray) -> bool:
    states, _, next_states = scorer.get_transitions(jumps)
    change = np.sqrt(np.square(next_states - states, dtype=float).mean(axis=0))
    unrelated_change = np.sqrt(2) * scorer.get_transitions(sample)[0].std(axis=0, dtype=float)
    columns = scorer.target_columns
    return len(columns) > 1 and bool(
        (change > MIN_RESET_DISTANCE * unrelated_change)[columns].mean() >= MIN_REDRAWN_RATIO
    )


def _find_isolated_jumps(
    candidates: np.ndarray, scores: np.ndarray, median_score: float, scorer: LinearAnomalyScorer
) -> np.ndarray:
    """Exclude impacts and spikes, which disturb neighboring steps too, and jumps of one column, such as an angle."""
    candidates = candidates[scores[candidates] > MIN_CONTRAST / 2 * median_score]
    neighbors = (candidates[:, None] + [-2, -1, 1, 2]).clip(0, len(scores) - 1)
    neighbor_scores = np.where(neighbors == candidates[:, None], 0, scores[neighbors])
    background = np.maximum(neighbor_scores.max(axis=1), median_score)
    contrast = scores[candidates] / np.maximum(background, 1e-9)
    threshold = MIN_CONTRAST
    while 2 * np.count_nonzero(contrast > threshold / 2) > 3 * np.count_nonzero(contrast > threshold) > 0:
        threshold *= 2  # many scores just below the threshold: the system has jumps of its own
    is_isolated = (contrast > threshold) & (contrast * scores[candidates] > 1)
    joint_scores = scorer.compute_joint_scores(candidates[is_isolated])
    return candidates[is_isolated][joint_scores > np.maximum(MIN_CONTRAST / 2 * background[is_isolated], MIN_SCORE)]


def _find_periodic_jumps(
    episode_end: np.ndarray, candidates: np.ndarray, scores: np.ndarray, high_score: float, scorer: LinearAnomalyScorer
) -> np.ndarray:
    """Return the rows of an unflagged time limit: at a fixed period after a known start, nearly all score high."""
    starts, ends = find_episode_starts(episode_end), find_episode_ends(episode_end)
    for period, first_length in _find_candidate_periods(candidates, scores, starts):
        early_rows = _get_time_limit_rows(starts[:500], ends[:500].clip(max=500 * period), period, first_length)
        if 2 * np.count_nonzero(scores[early_rows] > high_score) < len(early_rows):
            continue
        rows = _get_time_limit_rows(starts, ends, period, first_length)
        if len(rows) < (3 if first_length == period else 5):
            continue
        is_high, median_score = scores[rows] > high_score, np.median(scores[rows])
        if is_high.mean() < 0.8 or median_score < max(0.3, 2 * high_score):
            continue
        is_significant = len(rows) > 6 or np.count_nonzero(scores >= median_score) < 2 * len(rows)
        if is_significant and np.median(scorer.compute_joint_scores(rows[:SAMPLE_ROWS])) > high_score:
            return rows if is_high.mean() > 0.95 else rows[is_high]
    return candidates[:0]


def _get_time_limit_rows(starts: np.ndarray, ends: np.ndarray, period: int, first_length: int) -> np.ndarray:
    """Return the rows after which a time limit of `period` steps would reset, between each start and its end."""
    counts = ((ends - starts + period - first_length) // period).clip(0)
    return np.repeat(starts, counts) + count_steps(counts) * period + first_length - 1


def _find_candidate_periods(candidates: np.ndarray, scores: np.ndarray, starts: np.ndarray) -> list[tuple[int, int]]:
    """Return common distances between the highest-scoring rows, shortest first, each with a first episode's length.

    The first episode is shorter than the period if the source begins in the middle of an episode.
    """
    ranked = candidates[(-scores[candidates[:10_000]]).argsort()]
    periods = set[tuple[int, int]]()
    for count in (4, 16, 64, 256, 1024):
        rows = np.sort(ranked[:count])
        steps = rows + 1 - starts[np.searchsorted(starts, rows, "right") - 1]
        for period in _get_most_common(np.minimum(np.diff(rows, prepend=-1), steps), 3):
            periods.update((period, first) for first in [period, *_get_most_common((steps - 1) % period + 1, 1)])
    return sorted(pair for pair in periods if pair[0] >= MIN_PERIOD)


def _get_most_common(values: np.ndarray, count: int) -> list[int]:
    return [value for value, _ in Counter(values.tolist()).most_common(count)]
