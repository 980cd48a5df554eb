"""The default radius, and a quadrature that approximates means over the dataset at constant cost."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from cppo_torch.algos import DEFAULT_SLOPE
from cppo_torch.algos.base import TrainingComponents
from cppo_torch.nn.bisection import bisect
from cppo_torch.nn.distributions import compute_halting_distance

MAX_QUADRATURE_POINTS = 1280
DEFAULT_RISK = 0.05  # the behavior policy's halting probability, summed over the critic's horizon
DEFAULT_SHIFT_RISK = 0.1  # at equal distance a shift lowers the value less than a halt, so it needs a larger radius
REFERENCE_RELATIVE_STD = 0.25  # members that disagree by this multiple of their noise get the whole default risk
MIN_RISK_RATIO = 3e-3
TERMINATION_RISK_RATIO = 0.16  # the factor of `extrapolate` if a logged episode terminates


def build_rank_bins(row_count: int) -> Tensor:
    """Return the edges of bins of ranks. The first bins hold one rank each, and later sizes grow geometrically."""
    edges = torch.logspace(0, math.log10(row_count + 1), MAX_QUADRATURE_POINTS, dtype=torch.float64)
    return edges.round().long().unique() - 1


def build_quadrature(row_count: int) -> tuple[Tensor, Tensor]:
    """Return the ranks and weights, each [points], of rows that represent `row_count` values in descending order.

    The largest values dominate the constraint, so each has its own point.
    """
    edges = build_rank_bins(row_count)
    return (edges[:-1] + edges[1:] - 1) // 2, edges.diff() / row_count


def solve_logit_bias(function: Callable[[Tensor], Tensor], target: float | Tensor, device: torch.device) -> Tensor:
    """Return the logit bias at which an increasing `function` of it reaches `target`."""
    limit = torch.full((), 100.0, dtype=torch.float64, device=device)
    return bisect(lambda logit_bias: function(logit_bias) < target, -limit, limit, iterations=30)


def compute_default_risk(can_halt: bool, parts: TrainingComponents) -> float:
    """Return the default of `algo.risk`. It falls if the model is nearly exact, or if its error is mostly noise.

    The magnitude grows as about the fourth power of the members' std, so the cube keeps the std at which halting
    becomes likely about the same for all datasets.
    """
    settings, dynamics = parts.settings, parts.dynamics
    ratio = min(dynamics.get_error_ratio(), (float(dynamics.relative_std) / REFERENCE_RELATIVE_STD) ** 3)
    if settings.extrapolate:
        ratio = TERMINATION_RISK_RATIO * ratio if parts.data.terminal.any() else MIN_RISK_RATIO
    return (DEFAULT_RISK * (1 - settings.sac.discount) if can_halt else DEFAULT_SHIFT_RISK) * max(ratio, MIN_RISK_RATIO)


def compute_default_radius(novelty: Tensor, weights: Tensor, risk: float) -> float:
    """Return the squared distance of the model that halts a dataset step with mean probability `risk`.

    A few outliers could exhaust a fixed radius and leave no pessimism elsewhere. This radius grows with them.
    """

    def compute_halt_probability(logit_bias: Tensor) -> Tensor:
        return torch.sigmoid(DEFAULT_SLOPE * novelty + logit_bias)

    logit_bias = solve_logit_bias(lambda bias: compute_halt_probability(bias) @ weights, risk, novelty.device)
    return float(compute_halting_distance(compute_halt_probability(logit_bias), weights))
