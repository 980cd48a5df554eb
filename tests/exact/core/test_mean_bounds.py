import numpy as np
import pytest

from cppo_torch.exact.core.mean_bounds import compute_mean_lower_bounds

DISTRIBUTIONS = {
    "rare loss": (lambda rng, size: np.where(rng.random(size) < 0.05, -3.0, 7.0), 6.5),
    "rare gain": (lambda rng, size: np.where(rng.random(size) < 0.05, 97.0, -3.0), 2.0),
    "exponential": (lambda rng, size: rng.exponential(2, size) - 3, -1.0),
}


@pytest.mark.parametrize("sample_count", [1, 10, 300])
@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_bounds_have_nominal_coverage(name, sample_count):
    (sample, mean), group_count = DISTRIBUTIONS[name], 500
    groups = np.arange(group_count).repeat(sample_count)
    values = sample(np.random.default_rng(0), len(groups))
    bounds = compute_mean_lower_bounds(groups, values, group_count, minimum=-3, delta=0.1)
    assert (bounds > mean).mean() <= 0.1


def test_bound_is_within_twice_the_gaussian_width():
    values = np.random.default_rng(0).uniform(4, 6, 10_000)
    bound, empty = compute_mean_lower_bounds(np.zeros(len(values), int), values, 2, minimum=0, delta=0.05)
    gaussian_width = 1.645 * values.std() / 100
    assert gaussian_width < values.mean() - bound < 2 * gaussian_width and empty == 0
