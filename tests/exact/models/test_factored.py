import numpy as np
import pytest
from helpers import exact_reference as reference
from helpers.exact_examples import compute_value
from scipy.optimize import minimize

from cppo_torch import exact
from cppo_torch.exact.problems import examples


def test_single_factor_matches_tabular():
    mdp, data = reference.generate_problem(1)
    factored, tabular = (
        exact.solve(m, *data, xi=0.03) for m in (exact.Factored(*mdp, [3], [[0]]), exact.Tabular(*mdp))
    )
    assert factored.upper == pytest.approx(tabular.upper, abs=1e-3)
    assert factored.lower <= tabular.upper


@pytest.mark.parametrize(("seed", "xi"), [(0, 1e-4), (1, 3e-3), (2, 0.05), (3, 0.3)])
def test_factored_matches_slsqp(seed, xi):
    """Factor 0 depends on factor 1, and factor 1 on itself. `ones[j, parent, action]` is the probability of a 1."""
    rng = np.random.default_rng(seed)
    model_class = exact.Factored(rng.random((4, 2)), 0.9, np.full(4, 0.25), [2, 2], [[1], [1]])

    def build_kernel(ones):
        distributions = np.stack([1 - ones, ones], -1).reshape(2, 2, 2, 2)
        return np.array([[np.outer(*distributions[:, s % 2, a]).ravel() for a in range(2)] for s in range(4)])

    states, actions, next_states = examples.build_sampler(build_kernel(rng.random(8)), np.ones((4, 2)))(400, rng)
    solution = exact.solve(model_class, states, actions, next_states, xi=xi)
    rows = states % 2 * 2 + actions
    mle = np.array([bits[rows == row].mean() for bits in divmod(next_states, 2) for row in range(4)])
    assert solution.space.mle == pytest.approx(build_kernel(mle))
    radius_constraint = {
        "type": "ineq",
        "fun": lambda ones: 1 - (4 * (ones - mle).reshape(2, 4) ** 2)[:, rows].mean(1) / xi,
    }
    options = {"bounds": [(0, 1)] * 8, "constraints": radius_constraint, "tol": 1e-10}
    worst = minimize(lambda ones: compute_value(model_class, build_kernel(ones), solution.policy), mle, **options).fun
    assert solution.lower <= worst + 1e-7
    assert solution.upper == pytest.approx(worst, abs=1e-3)
