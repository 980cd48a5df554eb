import numpy as np
import pytest
from helpers.exact_examples import compute_value, solve_example


def test_estimate_is_ridge_regression_and_worst_model_is_feasible():
    example, (states, actions, next_states), solution = solve_example("jin", 2000)
    phi = example.model_class.phi
    data_features, all_features, successors = phi[states, actions], phi.reshape(-1, 4), np.eye(20)[next_states]
    gram = data_features.T @ data_features + all_features.T @ all_features / 60
    ridge = phi @ np.linalg.solve(
        gram, data_features.T @ successors + np.outer(all_features.mean(0), successors.mean(0))
    )
    assert solution.space.mle == pytest.approx(ridge)
    corners = np.random.default_rng(0).integers(2, size=(20, 300))
    errors = (((solution.worst_model - ridge) @ corners)[states, actions] ** 2).mean(0)
    assert 0.9 * solution.xi < errors.max() <= solution.xi
    assert np.allclose(solution.worst_model.sum(-1), 1)


@pytest.mark.parametrize("xi", [1e-5, 1e-3, 0.02])
def test_bracket_is_below_random_rank_one_perturbations(xi):
    example, (states, actions, _), solution = solve_example("jin", 5000, xi=xi)
    phi, rng, values = example.model_class.phi, np.random.default_rng(0), []
    for _ in range(1000):
        errors = phi @ rng.random(4)
        errors *= np.sqrt(0.999 * xi / np.mean(errors[states, actions] ** 2))
        move = np.subtract(*np.eye(20)[rng.choice(20, 2, replace=False)])
        values.append(
            compute_value(example.model_class, solution.space.mle + errors[..., None] * move, solution.policy)
        )
    assert solution.lower <= solution.upper <= min(values) + 1e-6
    mle_value = compute_value(example.model_class, solution.space.mle, solution.policy)
    assert mle_value - min(values) > 0.7 * (mle_value - solution.upper)
