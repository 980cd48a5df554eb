"""Best-first branch and bound over boxes."""

import heapq
from collections.abc import Callable
from itertools import count

import numpy as np

BoxBound = Callable[[np.ndarray, np.ndarray], tuple[float, int]]


def run_branch_and_bound(
    bound: BoxBound, low: np.ndarray, high: np.ndarray, target_value: float, max_splits: int
) -> float:
    """Return a lower bound over the box `[low, high]`, after `max_splits` bisections or on reaching `target_value`.

    `bound(low, high)` returns a lower bound over a box, infinite if it is infeasible, and the axis to bisect.
    """
    counter = count()
    value, axis = bound(low, high)
    boxes = [(value, next(counter), axis, low, high)]
    for _ in range(max_splits):
        if boxes[0][0] >= target_value:
            break
        parent, _, axis, low, high = heapq.heappop(boxes)
        on_axis, midpoint = np.arange(len(low)) == axis, (low + high) / 2
        for half in (low, np.where(on_axis, midpoint, high)), (np.where(on_axis, midpoint, low), high):
            value, next_axis = bound(*half)
            heapq.heappush(boxes, (max(value, parent), next(counter), next_axis, *half))
    return boxes[0][0]
