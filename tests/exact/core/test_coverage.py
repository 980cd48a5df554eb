import numpy as np
import pytest
from helpers import exact_experiments as experiments
from helpers.exact_examples import fit_example
from scipy.linalg import eigh

from cppo_torch import exact
from cppo_torch.exact.core.coverage import compute_relative_condition
from cppo_torch.exact.problems.examples import EXAMPLES


def test_relative_condition_matches_generalized_eigenvalue():
    rng = np.random.default_rng(0)
    target, data = (np.cov(rng.normal(size=(3, 9))) for _ in range(2))
    embed = rng.normal(size=(7, 3))
    target_covariance, data_covariance = embed @ target @ embed.T, embed @ data @ embed.T
    assert compute_relative_condition(target_covariance, data_covariance) == pytest.approx(eigh(target, data)[0][-1])
    assert compute_relative_condition(target_covariance + 1e-4 * np.eye(7), data_covariance) == np.inf


def test_tabular_and_finite_coefficients_match_definitions():
    example = EXAMPLES["finite"](0)
    space, mdp, truth = fit_example(example, 500), example.model_class.mdp, example.truth
    policy, distribution, occupancy = np.tile([0.5, 0.5, 0], (6, 1)), mdp.initial, 0
    for step in range(150):
        occupancy = occupancy + (1 - mdp.gamma) * mdp.gamma**step * distribution[:, None] * policy
        distribution = np.einsum("s,sa,sat->t", distribution, policy, truth)
    errors = [np.abs(kernel - truth).sum(-1) ** 2 for kernel in example.model_class.kernels]
    ratios = [
        (occupancy * error).sum() / (space.data_fractions * error).sum() for error in errors if error.max() > 1e-20
    ]
    assert space.coverage(policy, truth) == pytest.approx(max(ratios))
    tabular = fit_example(example._replace(model_class=exact.Tabular(mdp.rewards, mdp.gamma, mdp.initial)), 500)
    assert tabular.coverage(policy, truth) == pytest.approx((occupancy[:, :2] / space.data_fractions[:, :2]).max())


def test_refined_coefficients_are_finite_when_density_ratio_is_infinite():
    for name, ratio, refined in experiments.compare_with_density_ratio():
        assert ratio == np.inf and 0.5 < refined < 10, name


@pytest.mark.parametrize("seed", range(2))
def test_refined_coefficients_are_at_most_density_ratio(seed):
    for name, quotient in experiments.compute_coefficient_ratios(seed).items():
        assert quotient == pytest.approx(1) if name.startswith(("one-hot", "linear as")) else 0 < quotient < 1, name
