"""Detect that a policy has stopped changing in the model, from the metrics of its iterations."""

from collections.abc import Mapping, Sequence
from statistics import fmean

METRICS = ("policy/imagined_reward", "policy/value")
WINDOW_SIZE = 6  # iterations
MIN_PROGRESS = 0.6  # of the run; the learning rates must have fallen, or a plateau may still end
TOLERANCE = 0.03  # of a metric's range over the run


def has_converged(rows: Sequence[Mapping[str, float]], progress: float) -> bool:
    """Return whether each of `METRICS` has about the same mean in the last two windows of a run's metric `rows`."""
    history = [row for row in rows if METRICS[0] in row]
    if progress < MIN_PROGRESS or len(history) < 2 * WINDOW_SIZE:
        return False

    def is_stationary(values: list[float]) -> bool:
        change = fmean(values[-WINDOW_SIZE:]) - fmean(values[-2 * WINDOW_SIZE : -WINDOW_SIZE])
        return abs(change) < TOLERANCE * (max(values) - min(values))

    return all(is_stationary([metrics[name] for metrics in history]) for name in METRICS)
