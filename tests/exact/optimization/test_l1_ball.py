import numpy as np
import pytest
from helpers import exact_reference as reference

from cppo_torch.exact.bounds.rectangular import sort_entries_by_value
from cppo_torch.exact.core.mdp import SparseKernel
from cppo_torch.exact.optimization.l1_ball import L1Ball


@pytest.mark.parametrize("seed", range(12))
def test_linear_subproblem_matches_cvxpy(seed):
    pytest.importorskip("cvxpy")
    rng = np.random.default_rng(seed)
    mle, data_fractions = reference.estimate_mle(*reference.generate_problem(seed, 5, 2, int(rng.choice([12, 200]))))
    weights, values, xi = rng.random(10) ** 6, rng.integers(4, size=5).astype(float), 10 ** rng.uniform(-3, 0.6)
    ball = L1Ball(SparseKernel.from_dense(mle), data_fractions.ravel(), xi)
    entries = sort_entries_by_value(ball.center, values)
    kernel = entries.move_mass(ball.solve_linear_subproblem(entries, weights)[0], int(values.argmin())).to_dense(5, 2)
    best = reference.build_convex_step(mle.reshape(10, 5), data_fractions.ravel(), xi, np.outer(weights, values)).solve(
        "CLARABEL"
    )
    assert weights @ (kernel @ values).ravel() == pytest.approx(best, abs=1e-6)
    assert (data_fractions * np.abs(kernel - mle).sum(-1) ** 2).sum() <= xi * (1 + 1e-9)
