import itertools

import numpy as np
import pytest
from scipy import stats

from cppo_torch.reporting.statistics import (
    compute_improvement_probability,
    compute_interval,
    compute_iqm,
    compute_performance_profile,
)


@pytest.mark.parametrize("size", [1, 3, 4, 9, 27])
def test_iqm_is_mean_of_middle_half(size):
    values = np.random.default_rng(size).normal(size=size)
    assert compute_iqm(values) == pytest.approx(np.sort(values)[size // 4 : size - size // 4].mean())


def test_interval_matches_enumerated_stratified_bootstrap():
    strata = [np.array([10.0, 30, 35]), np.array([70.0, 90, 100])]
    resamples = itertools.product(*(itertools.product(stratum, repeat=3) for stratum in strata))
    exact = np.percentile([stats.trim_mean(np.ravel(resample), 0.25) for resample in resamples], [2.5, 97.5])
    assert compute_interval(compute_iqm, strata) == pytest.approx(tuple(exact), abs=2)
    assert compute_interval(compute_iqm, [np.array([1.0]), strata[0]]) is None


def test_profile_weights_datasets_equally():
    assert compute_performance_profile(
        [np.array([10.0]), np.array([20.0, 40, 60, 80])], np.array([0, 15, 50])
    ).tolist() == [1, 0.5, 0.25]


def test_improvement_probability_matches_mann_whitney():
    rng = np.random.default_rng(0)
    first, second = ([rng.integers(5, size=size).astype(float) for size in sizes] for sizes in ((3, 8), (6, 4)))
    expected = [stats.mannwhitneyu(x, y).statistic / (len(x) * len(y)) for x, y in zip(first, second, strict=True)]
    assert compute_improvement_probability(*first, *second) == pytest.approx(np.mean(expected))


def test_improvement_interval_matches_enumerated_bootstrap():
    first, second = [1.0, 4, 6, 8], [2.0, 3, 5]
    resamples = itertools.product(itertools.product(first, repeat=4), itertools.product(second, repeat=3))
    expected = np.percentile([np.greater.outer(x, y).mean() for x, y in resamples], [2.5, 97.5])
    interval = compute_interval(compute_improvement_probability, [np.array(first), np.array(second)])
    assert interval == pytest.approx(tuple(expected), abs=0.09)
