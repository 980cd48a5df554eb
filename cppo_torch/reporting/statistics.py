"""Aggregates over datasets and seeds, after Agarwal et al. (2021). A stratum holds one dataset's scores, by seed."""

from collections import defaultdict
from collections.abc import Callable

import numpy as np
from scipy import stats

from cppo_torch.reporting.records import Run

RESAMPLE_COUNT = 2000
Strata = dict[str, list[np.ndarray]]  # by method, with the datasets in the same order


def group_comparable_scores(runs: list[Run]) -> Strata:
    """Return each method's scores on the scored datasets that all methods ran. A failed run scores 0."""
    return _group_values(runs, lambda run: run.score, failure_value=0.0)


def group_comparable_returns(runs: list[Run]) -> Strata:
    """Return each method's returns on the datasets that all methods ran. A failed run is below every other."""
    return _group_values(runs, lambda run: run.result.get("return_mean"), failure_value=-np.inf)


def _group_values(runs: list[Run], get_value: Callable[[Run], float | None], failure_value: float) -> Strata:
    evaluated_datasets = {run.dataset for run in runs if get_value(run) is not None}
    values: dict[str, dict[str, list[float]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        value = failure_value if run.status == "failed" else get_value(run)
        if run.dataset in evaluated_datasets and value is not None:
            values[run.method][run.dataset].append(value)
    datasets = sorted(evaluated_datasets.intersection(*values.values()))
    return {method: [np.array(values[method][name]) for name in datasets] for method in sorted(values) if datasets}


def compute_iqm(*strata: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return the interquartile mean: the mean of the middle half of the pooled `strata`."""
    return stats.trim_mean(np.concatenate(strata, axis), 0.25, axis)


def compute_improvement_probability(*strata: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return P(X > Y) + P(X = Y) / 2, averaged over datasets. `strata` holds those of X, and then those of Y."""
    dataset_count, probabilities = len(strata) // 2, []
    for first, second in zip(strata[:dataset_count], strata[dataset_count:], strict=True):
        first, second = np.moveaxis(first, axis, -1)[..., :, None], np.moveaxis(second, axis, -1)[..., None, :]
        probabilities.append(((first > second) + (first == second) / 2).mean((-2, -1)))
    return np.mean(probabilities, 0)


def compute_interval(statistic: Callable[..., np.ndarray], strata: list[np.ndarray]) -> tuple[float, float] | None:
    """Return a 95% stratified bootstrap interval of `statistic`, or None if a stratum has only one seed."""
    if min(map(len, strata)) < 2:
        return None
    result = stats.bootstrap(strata, statistic, n_resamples=RESAMPLE_COUNT, method="percentile", rng=0)
    return float(result.confidence_interval.low), float(result.confidence_interval.high)


def compute_performance_profile(strata: list[np.ndarray], thresholds: np.ndarray) -> np.ndarray:
    """Return the fraction of runs above each threshold, with equal weight for every dataset."""
    return np.mean([(stratum[:, None] > thresholds).mean(0) for stratum in strata], 0)
