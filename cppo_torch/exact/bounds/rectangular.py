"""Robust evaluation and planning when each state-action pair independently moves up to `mass_limits[pair]` of mass."""

from collections.abc import Callable
from functools import partial

import numpy as np

from cppo_torch.exact.core.mdp import (
    MAX_POLICY_ITERATIONS,
    FiniteMDP,
    Kernel,
    SparseKernel,
    build_greedy_policy,
    improve_policy,
)
from cppo_torch.exact.optimization.l1_ball import SortedEntries, sort_entries


def sort_entries_by_value(center: SparseKernel, values: np.ndarray) -> SortedEntries:
    return sort_entries(center, values[center.columns] - values.min())


def compute_worst_kernel(center: SparseKernel, mass_limits: np.ndarray, values: np.ndarray) -> SparseKernel:
    return sort_entries_by_value(center, values).move_mass(mass_limits, int(values.argmin()))


def compute_robust_values(
    mdp: FiniteMDP, find_worst_kernel: Callable[[np.ndarray], Kernel], policy: np.ndarray, rewards: np.ndarray
) -> np.ndarray:
    """Return a lower bound on each state's value, for `rewards[s]`, over a rectangular set. It is tight at convergence.

    `find_worst_kernel(values)` returns the member that minimizes every pair's expected next value.
    """
    values = rewards
    kernel = find_worst_kernel(values)
    for _ in range(MAX_POLICY_ITERATIONS):
        values = mdp.build_bellman_system(kernel, policy).solve(rewards, values)
        kernel = find_worst_kernel(values)
        residual = (values - rewards - mdp.gamma * (policy * mdp.compute_expectation(kernel, values)).sum(1)).max()
        if residual <= 1e-9 * np.abs(values).max():
            break
    return values - residual / (1 - mdp.gamma)


def compute_hull_values(
    mdp: FiniteMDP, center: SparseKernel, mass_limits: np.ndarray, policy: np.ndarray
) -> np.ndarray:
    return compute_robust_values(
        mdp, partial(compute_worst_kernel, center, mass_limits), policy, (policy * mdp.rewards).sum(1)
    )


def compute_robust_policy(mdp: FiniteMDP, center: SparseKernel, mass_limits: np.ndarray) -> np.ndarray:
    """Return the optimal policy of the rectangular robust MDP, by robust policy iteration."""
    policy = build_greedy_policy(mdp.rewards)
    for _ in range(MAX_POLICY_ITERATIONS):
        values = compute_hull_values(mdp, center, mass_limits, policy)
        q = mdp.rewards + mdp.gamma * mdp.compute_expectation(compute_worst_kernel(center, mass_limits, values), values)
        improved = improve_policy(policy, q)
        if improved is policy:
            break
        policy = improved
    return policy
