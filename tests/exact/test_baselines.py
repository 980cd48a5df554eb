import numpy as np
import pytest
from helpers import exact_experiments as experiments
from helpers import exact_reference as reference
from helpers.exact_examples import fit_example
from scipy.optimize import linprog

from cppo_torch import exact
from cppo_torch.exact.problems.examples import EXAMPLES


def test_cppo_outperforms_mle_planning_with_rare_actions():
    _, _, bound, _, cppo, mle = np.transpose([experiments.run_gap_trial(100_000, seed) for seed in range(8)])
    assert (cppo <= bound).all() and cppo.mean() < mle.mean() / 5


def test_tabular_posterior_matches_dirichlet_moments():
    space = exact.Tabular(np.zeros((3, 1)), 0.5, [1, 0, 0]).fit([0, 0, 0], [0, 0, 0], [1, 1, 2])
    rng = np.random.default_rng(0)
    samples = np.array([space.export_model(space.sample_posterior(rng))[:2, 0] for _ in range(4000)])
    alpha = np.array([[0, 2, 1], [0, 0, 0]]) + 1 / 3
    total = alpha.sum(1, keepdims=True)
    assert samples.mean(0) == pytest.approx(alpha / total, abs=0.02)
    assert samples.var(0) == pytest.approx(alpha * (total - alpha) / total**2 / (total + 1), rel=0.15)


def test_gaussian_posterior_matches_bayesian_regression():
    example, rng = EXAMPLES["lqr"](0), np.random.default_rng(0)
    states, actions, next_states = example.sample(6, rng)
    space, phi = example.model_class.fit(states, actions, next_states), np.hstack([states, actions])
    covariance = np.linalg.inv(phi.T @ phi / 0.3**2 + np.eye(4) / 2**2)
    samples = np.array([space.sample_posterior(rng)[0] for _ in range(5000)])
    assert np.cov(samples.T) == pytest.approx(covariance, abs=0.05 * covariance.max())


@pytest.mark.parametrize("name", ["tabular", "knr", "rkhs", "lqr"])
def test_ps_po_is_near_optimal_and_deterministic(name):
    example = EXAMPLES[name](0)
    space = fit_example(example, 5000)
    result = exact.ps_po(space, steps=100)
    best = space.value(space.compute_optimal_policy(example.truth), example.truth)
    assert space.value(result.policy, example.truth) > best - 0.03 * space.scale
    assert result.values.std() > 0
    assert np.array_equal(exact.ps_po(space, steps=100).policy, result.policy)


def run_value_iteration(mdp, backup):
    values = np.zeros(len(mdp[0]))
    for _ in range(100):
        q = backup(values)
        values = q.max(1)
    return q


@pytest.mark.parametrize("scale", [0.02, 0.3, 1])
def test_pessimistic_value_iteration_matches_reference_loop(scale):
    mdp, data = reference.generate_problem(0, 5, 3, 50)
    (rewards, gamma, _), (mle, data_fractions) = mdp, reference.estimate_mle(mdp, data)
    bonus = scale * gamma * np.ptp(rewards) / (1 - gamma) * np.sqrt(np.log(30 / 0.05) / (100 * data_fractions + 1e-30))
    q = run_value_iteration(
        mdp, lambda v: rewards + np.maximum(gamma * mle @ v - bonus, gamma * rewards.min() / (1 - gamma))
    )
    policy = exact.pessimistic_value_iteration(exact.Tabular(*mdp).fit(*data), scale=scale)
    assert policy.argmax(1).tolist() == q.argmax(1).tolist()


def test_rectangular_policy_matches_linear_programs():
    mdp, data = reference.generate_problem(5, 3, 2, 40)
    (rewards, gamma, _), (mle, data_fractions) = mdp, reference.estimate_mle(mdp, data)
    policy = exact.rectangular_robust(exact.Tabular(*mdp).fit(*data), scale=0.5)
    radii = 0.5 * np.sqrt(2 * (3 * np.log(2) + np.log(6 / 0.05)) / (40 * data_fractions))

    def compute_worst_row(row, radius, values):
        bounds = [(0, 1)] * 3 + [(0, mass) for mass in row]
        x = linprog([*values, *-values], [[1] * 6], [radius], [[1] * 3 + [-1] * 3], [0], bounds).x
        return row + x[:3] - x[3:]

    values = rewards.max(1)
    for _ in range(4):
        kernel = np.array([[compute_worst_row(mle[s, a], radii[s, a], values) for a in range(2)] for s in range(3)])
        values = np.array(
            [reference.compute_value_and_gradient((rewards, gamma, start), kernel, policy)[0] for start in np.eye(3)]
        )
    assert policy.argmax(1).tolist() == (rewards + gamma * kernel @ values).argmax(1).tolist()
