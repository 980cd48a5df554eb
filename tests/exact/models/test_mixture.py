from itertools import product

import numpy as np
import pytest
from helpers import exact_reference as reference
from helpers.exact_examples import compute_distance, compute_value

from cppo_torch import exact
from cppo_torch.exact.problems import examples


@pytest.mark.parametrize("seed", range(6))
def test_mixture_matches_grid_search(seed):
    rng = np.random.default_rng(seed)
    psi = np.moveaxis(rng.dirichlet(np.full(4, 0.4), (3, 4, 2)), 0, -1)
    model_class = exact.LinearMixture(rng.random((4, 2)), 0.9, np.full(4, 0.25), psi)
    data = examples.build_sampler(psi @ [0.5, 0.3, 0.2], np.ones((4, 2)))(int(rng.choice([30, 300])), rng)
    solution = exact.solve(model_class, *data)
    grid = np.array([[a, b, 1 - a - b] for a, b in product(np.linspace(-0.3, 1.3, 161), repeat=2)])
    kernels = np.einsum("satd,gd->gsat", psi, grid)
    kernels = kernels[kernels.min((1, 2, 3)) > 0]
    mle = solution.space.mle
    assert np.log(mle[data]).sum() >= np.log(kernels[:, *data]).sum(1).max() - 1e-6
    members = [kernel for kernel in kernels if compute_distance(kernel, mle, data) <= solution.xi]
    worst = min(compute_value(model_class, kernel, solution.policy) for kernel in members)
    assert solution.lower <= worst and worst - 0.03 <= solution.upper <= worst + 1e-4
    assert solution.upper - solution.lower < 0.1
    assert solution.worst_model.min() >= -1e-9


def test_full_rank_mixture_matches_tabular():
    mdp, data = reference.generate_problem(1)
    full_class = exact.Linear(*mdp, phi=np.eye(6).reshape(3, 2, 6), mu=np.eye(3))
    linear, tabular = (exact.solve(model, *data, xi=0.03) for model in (full_class, exact.Tabular(*mdp)))
    assert linear.space.mle == pytest.approx(tabular.space.mle, abs=1e-5)
    assert linear.upper == pytest.approx(tabular.upper, abs=2e-3)
    assert linear.lower <= tabular.upper
