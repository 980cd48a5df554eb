from itertools import product

import numpy as np
import pytest
from helpers import exact_reference as reference

from cppo_torch import exact


def solve_random_problem(seed, xi=0.03, **sizes):
    mdp, data = reference.generate_problem(seed, **sizes)
    return mdp, data, exact.solve(exact.Tabular(*mdp), *data, xi=xi)


@pytest.mark.parametrize("seed", range(6))
def test_bracket_is_narrow_and_contains_slsqp_value(seed):
    mdp, data, solution = solve_random_problem(seed)
    reference_value = reference.compute_worst_value(mdp, data, solution.policy, 0.03, starts=4)
    assert solution.lower <= reference_value
    assert solution.upper == pytest.approx(reference_value, abs=1e-3)
    assert solution.upper - solution.lower < 0.01 / (1 - mdp[1])


@pytest.mark.parametrize("seed", [2, 3, 4])
def test_policy_dominates_deterministic_policies(seed):
    mdp, data, solution = solve_random_problem(seed)
    for choice in product(range(2), repeat=3):
        assert (
            reference.compute_worst_value(mdp, data, np.eye(2)[list(choice)], 0.03, starts=3) <= solution.upper + 1e-4
        )


def test_stochastic_policy_is_local_maximum():
    mdp, data, solution = solve_random_problem(2)
    assert ((solution.policy > 0.1) & (solution.policy < 0.9)).any()
    for state, step in product(range(3), (-0.1, 0.1)):
        policy = solution.policy.copy()
        policy[state] = (policy[state] + [step, -step]).clip(0, 1)
        assert reference.compute_worst_value(mdp, data, policy, 0.03, starts=3) <= solution.upper + 1e-4


@pytest.mark.parametrize("seed", range(4))
def test_worst_model_is_feasible_and_attains_upper(seed):
    mdp, data, solution = solve_random_problem(seed, states=4, n=20)
    mle, data_fractions = reference.estimate_mle(mdp, data)
    model = solution.worst_model
    assert model.min() >= 0 and np.allclose(model.sum(-1), 1)
    assert (data_fractions * np.abs(model - mle).sum(-1) ** 2).sum() <= 0.03 + 1e-12
    assert reference.compute_value_and_gradient(mdp, model, solution.policy)[0] == pytest.approx(solution.upper)


def test_single_pair_matches_closed_form():
    """Mass sqrt(xi) / 2 moves at each step from the rewarding state to an unvisited state with reward 0."""
    solution = exact.solve(exact.Tabular([[1], [0]], 0.9, [1, 0]), [0] * 5, [0] * 5, [0] * 5, xi=0.04)
    assert (solution.lower, solution.upper) == pytest.approx((1 / (1 - 0.9 * 0.9),) * 2)


def test_terminal_states_are_fixed():
    """The adversary can delay termination with probability 0.1 at each step, but cannot leave the terminal state."""
    for terminal in [1], [False, True]:
        solution = exact.solve(exact.Tabular([[-1], [5]], 0.9, [1, 0], terminal), [0], [0], [1], xi=0.04)
        assert (solution.lower, solution.upper) == pytest.approx((-1 / (1 - 0.9 * 0.1),) * 2)


def test_extreme_radii_match_closed_forms():
    mdp, data, nominal = solve_random_problem(0, xi=0)
    mle, _ = reference.estimate_mle(mdp, data)
    best = max(
        reference.compute_value_and_gradient(mdp, mle, np.eye(2)[list(c)])[0] for c in product(range(2), repeat=3)
    )
    assert (nominal.lower, nominal.upper) == pytest.approx((best, best))
    rewards, gamma, initial = mdp
    vacuous = solve_random_problem(0, xi=4)[2]
    assert vacuous.upper == pytest.approx(initial @ rewards.max(1) + gamma / (1 - gamma) * rewards.max(1).min())


def test_solution_is_invariant_to_affine_reward_transform():
    mdp, data, solution = solve_random_problem(2)
    scaled = exact.solve(exact.Tabular(1e4 * mdp[0] - 3e4, *mdp[1:]), *data, xi=0.03)
    assert scaled.policy == pytest.approx(solution.policy, abs=0.02)
    assert (scaled.upper + 3e5) / 1e4 == pytest.approx(solution.upper, abs=1e-4)


@pytest.mark.parametrize("seed", range(25))
def test_degenerate_problems_have_ordered_bracket(seed):
    rng = np.random.default_rng(seed)
    states, actions, n = rng.choice([1, 2, 4, 25]), rng.choice([1, 2, 3]), rng.choice([1, 5, 200])
    rewards = rng.integers(-1, 2, (states, actions)) * rng.choice([0, 1e-6, 1, 1e6])
    gamma, xi = rng.choice([0, 0.5, 0.999]), rng.choice([0, 1e-12, 0.01, 1, 100])
    data = rng.integers(states, size=n), rng.integers(actions, size=n), rng.integers(states, size=n)
    solution = exact.solve(exact.Tabular(rewards, gamma, np.eye(states)[0]), *data, xi=xi, tolerance=0.02)
    assert np.isfinite(solution.lower) and solution.lower <= solution.upper
    assert solution.policy.min() >= 0 and np.allclose(solution.policy.sum(1), 1)
    assert solution.space.contains(solution.worst_model)


def test_sparse_and_dense_solvers_give_same_bracket(monkeypatch):
    dense = solve_random_problem(0, xi=0.002, states=24, n=3000)[2]
    monkeypatch.setattr("cppo_torch.exact.core.mdp.DENSE_SOLVE_STATES", 0)
    sparse = exact.assess(dense.space, dense.policy)
    assert (sparse.lower, sparse.upper) == pytest.approx((dense.lower, dense.upper), abs=5e-3)


def test_ties_are_broken_by_mle_value():
    """Only the next state differs between actions, and at this radius the adversary chooses it."""
    solution = exact.solve(exact.Tabular([[0, 0], [1, 1]], 0.9, [1, 0]), [0, 0, 1, 1], [0, 1, 0, 1], [0, 1, 1, 0], xi=4)
    assert solution.upper == pytest.approx(0)
    assert solution.policy.tolist() == [[0, 1], [1, 0]]
