import pytest
from helpers.exact_examples import solve_example

from cppo_torch import exact
from cppo_torch.exact.problems.examples import EXAMPLES


@pytest.mark.parametrize("n", [3, 300, 30_000])
@pytest.mark.parametrize("name", EXAMPLES)
def test_bracket_is_ordered_attained_and_below_true_value(name, n):
    example, _, solution = solve_example(name, n, seed=n, tolerance=0.01)
    space = solution.space
    assert solution.lower <= solution.upper
    assert space.contains(solution.worst_model)
    assert space.value(solution.policy, solution.worst_model) == pytest.approx(solution.upper)
    assert space.contains(example.truth)
    assert solution.upper <= space.value(solution.policy, example.truth) + 1e-6
    assert solution.upper >= exact.assess(space, space.mle_policy(), 0.01).upper - 0.01 * space.scale


@pytest.mark.parametrize("name", EXAMPLES)
def test_lower_bound_converges_to_true_value(name):
    example, _, solution = solve_example(name, 300_000)
    true = solution.space.value(solution.policy, example.truth)
    assert true - 0.1 * solution.space.scale < solution.lower <= true
