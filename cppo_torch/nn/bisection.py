"""Bisection on tensors, with no host synchronization."""

from collections.abc import Callable

import torch
from torch import Tensor


def bisect(is_feasible: Callable[[Tensor], Tensor], low: Tensor, high: Tensor, iterations: int) -> Tensor:
    """Return the largest feasible point found in [low, high], elementwise, or `low` if there is none.

    `is_feasible` must be true below some threshold and false above it.
    """
    for _ in range(iterations):
        middle = (low + high) / 2
        feasible = is_feasible(middle)
        low, high = torch.where(feasible, middle, low), torch.where(feasible, high, middle)
    return low
