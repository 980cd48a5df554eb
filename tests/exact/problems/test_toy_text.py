import numpy as np
import pytest

from cppo_torch import exact
from cppo_torch.exact.problems.toy_text import ToyTextEnvironment


@pytest.mark.parametrize("seed", range(3))
def test_slippery_cliff_policy_is_near_optimal(seed):
    example = ToyTextEnvironment("cliffwalking-slippery").build_example()
    data = example.sample(5000, np.random.default_rng(seed))
    solution = exact.solve(example.model_class, *data, xi="calibrated", tolerance=0.01)
    assert solution.space.value(solution.policy, example.truth) >= -20 - 1e-6  # the value of never falling


@pytest.mark.parametrize(("name", "state_count"), [("frozenlake", 11), ("cliffwalking-slippery", 37), ("taxi", 400)])
def test_tabular_class_has_only_reachable_states(name, state_count):
    environment = ToyTextEnvironment(name)
    problem = environment.build_problem("tabular", None, epsilon=1.0, n=10, seed=0)
    env = environment.env
    reachable, frontier = set(), set(np.flatnonzero(env.initial_state_distrib))
    while frontier:
        reachable |= frontier
        outcomes = [outcome for state in frontier for outcomes in env.P[state].values() for outcome in outcomes]
        frontier = {successor for _, successor, _, terminated in outcomes if not terminated} - reachable
    assert problem.state_names == list(map(str, sorted(reachable)))
    assert problem.model_class.mdp.states == state_count + 1
    mdp, full_mdp = problem.model_class.mdp, environment.mdp
    value = mdp.evaluate_policy(problem.truth, mdp.compute_optimal_policy(problem.truth)).value
    full_policy = full_mdp.compute_optimal_policy(environment.truth)
    assert value == pytest.approx(full_mdp.evaluate_policy(environment.truth, full_policy).value)
