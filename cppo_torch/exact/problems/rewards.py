"""Estimate each state-action pair's mean reward from a table, with a lower confidence bound."""

from typing import NamedTuple

import numpy as np

from cppo_torch.exact.core.mean_bounds import compute_mean_lower_bounds


class RewardOptions(NamedTuple):
    delta: float  # the probability that any pair's lower bound fails
    minimum: float | None  # the minimum possible reward; None to use the table's
    known: bool  # whether one sample determines a pair's reward


class RewardEstimate(NamedTuple):
    means: np.ndarray  # [s, a]; `minimum` for a pair without data
    lower_bounds: np.ndarray  # [s, a]
    planning_rewards: np.ndarray  # [s, a], between `lower_bounds` and `means`
    minimum: float  # the bounds assume that no reward is below this


def estimate_rewards(
    pairs: np.ndarray, rewards: np.ndarray, shape: tuple[int, int], options: RewardOptions
) -> RewardEstimate:
    """Return the estimate from `pairs` and `rewards`, both [n], for an MDP whose rewards have `shape`.

    The table's minimum is itself an estimate, and would make a pair with one sample at least as good as the worst
    well-sampled pair. So without `options.minimum`, each bound is averaged with one pseudo-observation that is the
    table's reward range below that minimum.
    """
    minimum = float(rewards.min()) if options.minimum is None else options.minimum
    pair_count = shape[0] * shape[1]
    counts = np.bincount(pairs, minlength=pair_count)
    means = np.where(counts > 0, np.bincount(pairs, rewards, pair_count) / np.maximum(counts, 1), minimum)
    means = means.reshape(shape)
    if options.known:
        return RewardEstimate(means, means, means, minimum)
    delta = options.delta / np.count_nonzero(counts)  # a union bound
    bounds = compute_mean_lower_bounds(pairs, rewards, pair_count, minimum, delta)
    if options.minimum is None:
        bounds = (counts * bounds + minimum - np.ptp(rewards)) / (counts + 1)
    bounds = bounds.reshape(shape)
    return RewardEstimate(means, bounds, _compute_planning_rewards(means, bounds, float(np.median(rewards))), minimum)


def _compute_planning_rewards(means: np.ndarray, bounds: np.ndarray, median: float) -> np.ndarray:
    """Raise each state's `bounds` [s, a] by a constant, until its highest reaches `min(its mean, median)`.

    With the bounds themselves, a rarely sampled state has low rewards for every action. The adversary then retains the
    agent there, and the max-min policy randomizes over harmful actions to avoid it. The shift removes that effect. The
    bounds still rank a state's actions, and limit any reward above the table's `median`.
    """
    baselines = np.minimum(means[np.arange(len(means)), bounds.argmax(1)], median)
    return np.minimum(means, bounds + np.maximum(baselines - bounds.max(1), 0)[:, None])
