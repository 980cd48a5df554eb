from itertools import product

import numpy as np
import pytest
from helpers import exact_reference as reference
from helpers.exact_examples import compute_value, get_mdp_parameters, solve_example
from scipy.linalg import sqrtm
from scipy.optimize import minimize

from cppo_torch import exact
from cppo_torch.exact.problems import examples


def build_planar_knr(rng):
    """A KNR on 3 x 2 cells, and a point in each."""
    phi = rng.normal(size=(6, 2, 3))
    model_class = exact.KNR(rng.random((6, 2)), 0.8, np.full(6, 1 / 6), phi, [[-0.5, 0.5], [0]], 0.7, 2)
    points = np.array(list(product([-1.0, 0, 1], [-1.0, 1])))
    return examples.build_gaussian_example(model_class, 0.5 * rng.normal(size=(2, 3)), points, np.ones((6, 2)))


def test_knr_kernel_matches_sampled_transitions():
    rng = np.random.default_rng(0)
    example = build_planar_knr(rng)
    states, actions, next_states = example.sample(200_000, rng)
    cells = example.model_class.cells
    empirical_kernel, _ = reference.estimate_mle(
        get_mdp_parameters(example.model_class), (cells(states), actions, cells(next_states))
    )
    assert example.model_class.build_kernel(example.truth) == pytest.approx(empirical_kernel, abs=0.02)


def build_ellipsoid(phi, next_states, solution, sigma, weight_bound):
    """The ridge estimate, and a map from any matrix to a member on the ellipsoid's surface."""
    gram = phi.T @ phi + (sigma / weight_bound) ** 2 * np.eye(phi.shape[1])
    ridge, whitening = np.linalg.solve(gram, phi.T @ next_states).T, np.linalg.inv(sqrtm(gram))
    radius = sigma * np.sqrt(np.pi / 2 * len(phi) * solution.xi)

    def build_member(flat):
        left, _, right = np.linalg.svd(flat.reshape(ridge.shape), full_matrices=False)
        return ridge + radius * left @ right @ whitening

    return ridge, build_member


@pytest.mark.parametrize(("seed", "n"), [(0, 100), (1, 1000), (2, 10_000), (3, 100_000)])
def test_knr_matches_bfgs(seed, n):
    rng = np.random.default_rng(seed)
    knr, _, sample = build_planar_knr(rng)
    states, actions, next_states = sample(n, rng)
    solution = exact.solve(knr, states, actions, next_states)
    ridge, build_member = build_ellipsoid(knr.phi[2 * knr.cells(states) + actions], next_states, solution, 0.7, 2)
    assert solution.space.mle == pytest.approx(ridge)
    worst = min(
        minimize(lambda x: compute_value(knr, knr.build_kernel(build_member(x)), solution.policy), x).fun
        for x in rng.normal(size=(3, 6))
    )
    assert solution.lower <= worst
    assert solution.upper == pytest.approx(worst, abs=1e-3)


def test_rkhs_features_reproduce_gaussian_kernel():
    points = np.random.default_rng(0).normal(size=(7, 2, 3))
    phi, flat = exact.rkhs_features(points, 2.0).reshape(14, -1), points.reshape(14, 3)
    assert phi @ phi.T == pytest.approx(np.exp(-((flat[:, None] - flat) ** 2).sum(-1) / 8))


def compute_lqr_value(weights, gain):
    """The example's value, by summing the second moments forward in time."""
    closed_loop, moment, total = weights[:, :2] + weights[:, 2:] @ gain, np.eye(2), 0
    for step in range(200):
        total -= 0.9**step * np.trace((np.eye(2) + 0.2 * gain.T @ gain) @ moment)
        moment = closed_loop @ moment @ closed_loop.T + 0.09 * np.eye(2)
    return total


def test_lqr_matches_bfgs():
    _, (states, actions, next_states), solution = solve_example("lqr", 5000)
    _, build_member = build_ellipsoid(np.hstack([states, actions]), next_states, solution, 0.3, 2)
    assert solution.upper == pytest.approx(compute_lqr_value(solution.worst_model, solution.policy), rel=1e-6)
    start = np.random.default_rng(0).normal(size=8)
    worst = minimize(lambda flat: compute_lqr_value(build_member(flat), solution.policy), start, tol=1e-3).fun
    assert solution.lower <= worst and solution.upper <= worst + 1e-3
    for perturbation in 0.05 * np.random.default_rng(0).normal(size=(4, 2, 2)):
        assert exact.assess(solution.space, solution.policy + perturbation).upper <= solution.upper + 1e-3


def test_lqr_with_zero_radius_matches_riccati_solution():
    solution = solve_example("lqr", 500, xi=0)[2]
    best = minimize(lambda gain: -compute_lqr_value(solution.space.mle, gain.reshape(2, 2)), [0, -0.5, -0.5, -0.5])
    assert solution.policy.ravel() == pytest.approx(best.x, abs=1e-3)
    assert solution.lower == pytest.approx(-best.fun, rel=1e-3)


def test_unstable_lqr_is_not_certified():
    solution = solve_example("lqr", 10)[2]
    assert not solution.certified and solution.lower == solution.upper == -np.inf
    closed_loop = solution.worst_model @ np.vstack([np.eye(2), solution.policy])
    assert 0.9 * np.abs(np.linalg.eigvals(closed_loop)).max() ** 2 >= 1
