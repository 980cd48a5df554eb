"""Maximize a policy's worst-case value with a proximal bundle method.

The objective is not differentiable where two models tie, and the optimum is often such a point, so gradient ascent
stalls. Each step uses two cutting planes: the newest, and an aggregate of the earlier ones.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cppo_torch.exact.interface import PolicyEvaluation

Projection = Callable[[np.ndarray], np.ndarray]
AGGREGATION_STEPS = 6


class CuttingPlane(NamedTuple):
    """A linearization of the value in one model, around the current policy."""

    offset: float  # relative to the current worst-case value
    gradient: np.ndarray
    metric: np.ndarray

    def predict_gain(self, step: np.ndarray) -> float:
        return self.offset + float(np.vdot(self.gradient, step))

    def interpolate(self, other: CuttingPlane, weight: float) -> CuttingPlane:
        components: tuple[Any, ...] = self
        return CuttingPlane(*(old + weight * (new - old) for old, new in zip(components, other, strict=True)))


def run_bundle_method(
    policy: np.ndarray,
    find_worst_case: Callable[[np.ndarray], PolicyEvaluation],
    project: Projection,
    tolerance: float,
    steps: int,
) -> np.ndarray:
    """Return the best policy found in `steps` calls of `find_worst_case`. Predicted gains under `tolerance` stop it."""
    current = find_worst_case(policy)
    aggregate = newest = CuttingPlane(0, current.gradient, current.metric)
    gradient_norm = np.sqrt((newest.gradient**2 / newest.metric).mean() / newest.metric.mean())
    if current.value == -np.inf or gradient_norm == 0:
        return policy
    step_size, stall_count = 1 / gradient_norm, 0
    for _ in range(steps):
        proposal, aggregate = _compute_proximal_step(policy, aggregate, newest, step_size, project)
        step = proposal - policy
        predicted_change = aggregate.predict_gain(step)
        if predicted_change <= tolerance:  # either a local maximum, or step_size is too small
            step_size, stall_count = 8 * step_size, stall_count + 1
            if stall_count > 3:
                break
            continue
        candidate = find_worst_case(proposal)
        gain = candidate.value - current.value
        if gain > 0.05 * predicted_change:
            policy, current = proposal, candidate
            aggregate = aggregate._replace(offset=abs(predicted_change - gain))
            newest = CuttingPlane(0, candidate.gradient, candidate.metric)
            step_size *= 2 if gain > 0.5 * predicted_change else 1
            continue
        step_size /= 2
        if candidate.value > -np.inf:
            # The value is not concave, so the linearization error can be negative. Use its absolute value.
            newest = CuttingPlane(abs(gain - np.vdot(candidate.gradient, step)), candidate.gradient, candidate.metric)
    return policy


def _compute_proximal_step(
    policy: np.ndarray, aggregate: CuttingPlane, newest: CuttingPlane, step_size: float, project: Projection
) -> tuple[np.ndarray, CuttingPlane]:
    """Return the proximal step on the minimum of two cutting planes, and their new aggregate."""
    metric = np.maximum(aggregate.metric, newest.metric)

    def step_with_weight(weight: float) -> tuple[np.ndarray, CuttingPlane, float]:
        combined = aggregate.interpolate(newest, weight)
        proposal = project(policy + step_size * combined.gradient / metric)
        return proposal, combined, newest.predict_gain(proposal - policy) - aggregate.predict_gain(proposal - policy)

    proposal, combined, high_difference = step_with_weight(1)
    if high_difference <= 0:
        return proposal, combined
    proposal, combined, low_difference = step_with_weight(0)
    low, high = 0.0, 1.0
    for _ in range(AGGREGATION_STEPS if low_difference < 0 else 0):  # regula falsi on the two gains
        weight = low + (high - low) * low_difference / (low_difference - high_difference)
        proposal, combined, difference = step_with_weight(weight)
        if difference < 0:
            low, low_difference, high_difference = weight, difference, high_difference / 2
        else:
            high, high_difference, low_difference = weight, difference, low_difference / 2
    return proposal, combined
