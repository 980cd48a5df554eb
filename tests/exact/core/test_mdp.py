import numpy as np
import pytest
from helpers import exact_reference as reference

from cppo_torch.exact.core.mdp import FiniteMDP, SparseKernel


@pytest.mark.parametrize("gamma", [0.9, 0.9999])
def test_sparse_evaluation_matches_dense(gamma):
    rng, states = np.random.default_rng(0), 400
    mdp = rng.random((states, 1)), gamma, np.eye(states)[0]
    for successors in (np.arange(states).repeat(2) + 1) % states, rng.integers(states, size=2 * states):
        kernel, policy = (
            SparseKernel(np.arange(states).repeat(2), successors, np.full(2 * states, 0.5)),
            np.ones((states, 1)),
        )
        result = FiniteMDP(*mdp).evaluate_policy(kernel, policy)
        assert result.value == pytest.approx(
            reference.compute_value_and_gradient(mdp, kernel.to_dense(states, 1), policy)[0]
        )
        assert result.visitation @ mdp[0][:, 0] == pytest.approx(result.value)
