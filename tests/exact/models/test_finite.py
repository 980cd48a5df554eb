import numpy as np
import pytest
from helpers.exact_examples import compute_distance, compute_value, solve_example

from cppo_torch import exact


@pytest.mark.parametrize("name", ["finite", "low-rank", "block"])
def test_enumeration_matches_reference_loop(name):
    example, data, solution = solve_example(name, 200)
    kernels = example.model_class.kernels
    mle = max(kernels, key=lambda kernel: np.log(kernel[data]).sum())
    members = [kernel for kernel in kernels if compute_distance(kernel, mle, data) <= solution.xi]
    assert 1 < len(members) < len(kernels)
    worst = min(compute_value(example.model_class, kernel, solution.policy) for kernel in members)
    assert (solution.lower, solution.upper) == pytest.approx((worst, worst))


def test_indistinguishable_models_give_stochastic_policy():
    kernels = np.zeros((2, 3, 2, 3))
    kernels[:, 1, :, 1] = kernels[:, 2, :, 2] = 1
    kernels[0, 0, 0, 1] = kernels[0, 0, 1, 2] = kernels[1, 0, 0, 2] = 1
    kernels[1, 0, 1] = [0, 0.5, 0.5]
    model_class = exact.Finite([[0, 0], [1, 1], [0, 0]], 0.5, [1, 0, 0], kernels)
    solution = exact.solve(model_class, [1, 1], [0, 0], [1, 1])
    assert solution.policy[0] == pytest.approx([1 / 3, 2 / 3], abs=1e-3)  # where p = (1 - p) / 2
    assert solution.lower == pytest.approx(1 / 3, abs=1e-3)


def test_low_rank_excludes_invalid_factor_pairs():
    phis = np.array([np.full((2, 1, 1), 1.0), np.full((2, 1, 1), 2.0)])
    mus = np.array([[[0.5], [0.5]], [[0.1], [0.4]]])
    assert exact.LowRank([[0], [1]], 0.5, [1, 0], phis, mus).pairs.tolist() == [[0, 0], [1, 1]]
