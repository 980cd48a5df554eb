"""Baselines for the same data. Each returns a policy, which `assess` can bracket."""

from typing import NamedTuple

import numpy as np

from cppo_torch.errors import InputError
from cppo_torch.exact.bounds.rectangular import compute_robust_policy
from cppo_torch.exact.core import confidence_radii, validation
from cppo_torch.exact.core.mdp import MAX_POLICY_ITERATIONS, build_greedy_policy, improve_policy
from cppo_torch.exact.interface import VersionSpace
from cppo_torch.exact.models.tabular import TabularSpace

POSTERIOR_SAMPLE_COUNT = 100


def _require_tabular(space: VersionSpace, delta: float, scale: float) -> TabularSpace:
    validation.validate_number("delta", delta, 0, 1)
    validation.validate_number("scale", scale, 0, allow_low=True)
    if not isinstance(space, TabularSpace):
        raise InputError("pessimistic value iteration and the rectangular robust MDP require the Tabular class")
    return space


def pessimistic_value_iteration(space: VersionSpace, delta: float = 0.05, scale: float = 1.0) -> np.ndarray:
    """Plan in the MLE with each reward decreased by `scale` times Hoeffding's bound on the next value's error.

    Q-values are clipped at their minimum possible value, which is also the Q-value of a pair without data.
    """
    space = _require_tabular(space, delta, scale)
    mdp, counts = space.mdp, np.maximum(space.pair_counts, 1)
    bonus = scale * mdp.gamma * mdp.value_range * np.sqrt(np.log(2 * counts.size / delta) / (2 * counts))
    rewards = mdp.rewards - bonus * (space.pair_counts > 0)
    min_q, unvisited = mdp.rewards + mdp.gamma * mdp.min_value, space.ball.unconstrained.reshape(counts.shape) > 0
    # Policy iteration with a second copy of each action, which terminates with the value `min_q`.
    choice = build_greedy_policy(np.hstack([np.full_like(min_q, -np.inf), min_q]))
    for _ in range(MAX_POLICY_ITERATIONS):
        continuing, stopping = np.hsplit(choice, 2)
        values = mdp.build_bellman_system(space.estimate, continuing).solve(
            (continuing * rewards + stopping * min_q).sum(1)
        )
        q = np.where(unvisited, min_q, rewards + mdp.gamma * mdp.compute_expectation(space.estimate, values))
        improved = improve_policy(choice, np.hstack([np.where(unvisited, min_q - mdp.value_range - 1, q), min_q]))
        if improved is choice:
            break
        choice = improved
    return np.add(*np.hsplit(choice, 2))


def rectangular_robust(space: VersionSpace, delta: float = 0.05, scale: float = 1.0) -> np.ndarray:
    """Solve the robust MDP in which each pair has its own L1 ball, of `scale` times Weissman's radius."""
    space = _require_tabular(space, delta, scale)
    counts = space.pair_counts.ravel()
    deviation = confidence_radii.compute_weissman_deviation(int(np.count_nonzero(counts)), space.mdp.states, delta)
    mass_limits = np.minimum(1, scale * np.sqrt(deviation / np.maximum(counts, 1)) / 2)
    return compute_robust_policy(space.mdp, space.estimate, np.where(counts > 0, mass_limits, space.ball.unconstrained))


class PosteriorSolution(NamedTuple):
    """A policy and its `values` in new posterior samples. They are not bounds."""

    policy: np.ndarray
    values: np.ndarray


def ps_po(space: VersionSpace, steps: int = 200, seed: int = 0) -> PosteriorSolution:
    """Run PS-PO: take one natural policy gradient step in each of `steps` posterior samples. `xi` is unused."""
    steps = int(validation.validate_number("steps", steps, 1, allow_low=True))
    rng = np.random.default_rng(int(validation.validate_number("seed", seed, 0, allow_low=True)))
    policy = space.run_natural_gradient((space.sample_posterior(rng) for _ in range(steps)), steps)
    return PosteriorSolution(
        policy,
        np.array(
            [space.evaluate_policy(policy, space.sample_posterior(rng)).value for _ in range(POSTERIOR_SAMPLE_COUNT)]
        ),
    )
