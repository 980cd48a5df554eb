import numpy as np
import pytest
from helpers import exact_reference as reference

from cppo_torch import exact
from cppo_torch.exact.bounds.lagrangian import HaltingBound, VisitationBound, bound_min_value
from cppo_torch.exact.bounds.rectangular import compute_hull_values


@pytest.mark.parametrize("seed", range(12))
def test_each_bound_is_valid_for_any_multiplier(seed):
    rng = np.random.default_rng(seed)
    mdp, data = reference.generate_problem(seed, states=3, n=int(rng.choice([6, 30, 300])))
    xi, policy, multiplier = 10 ** rng.uniform(-3, 0), rng.dirichlet([0.4, 0.4], 3), 10 ** rng.uniform(-1, 2)
    space = exact.Tabular(*mdp).fit(*data, xi=xi)
    worst = reference.compute_worst_value(mdp, data, policy, xi, starts=3) + 1e-8
    values = space.mdp.evaluate_policy(space.estimate, policy).values
    hull = compute_hull_values(space.mdp, space.estimate, space.mass_limits, policy)
    halting = HaltingBound(space.mdp, space.ball, policy, values, mdp[2])
    min_value = bound_min_value(halting, hull, values, multiplier, 1e-4)
    assert mdp[2] @ hull <= worst
    assert halting.maximize_bound(min_value, multiplier, 1e-4)[0] <= worst
    assert (
        worst - 0.3
        <= VisitationBound(space.mdp, space.ball, policy, values, multiplier).maximize_bound(worst - 0.05)
        <= worst
    )
    for start in np.eye(3):
        assert min_value <= reference.compute_worst_value((*mdp[:2], start), data, policy, xi, starts=2) + 1e-8
