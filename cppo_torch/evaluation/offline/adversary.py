"""The adversary of offline evaluation: a halting probability that is any piecewise-constant function of novelty."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from cppo_torch.nn.bisection import bisect
from cppo_torch.nn.distributions import compute_halting_distance

MAX_BIN_COUNT = 24
MIN_BIN_FRACTION, MIN_BIN_ROWS = 0.002, 8  # the minimum size of the bin of highest novelty
FRANK_WOLFE_ITERATIONS = 12
MAX_RADIUS = 4.0  # the squared L1 distance of a model that always halts


class NoveltyBins:
    """Bins of novelty, whose fractions of the dataset decrease geometrically as novelty increases."""

    def __init__(self, dataset_novelty: Tensor) -> None:
        row_count, descending = len(dataset_novelty), dataset_novelty.sort(descending=True).values
        min_rows = min(max(MIN_BIN_FRACTION * row_count, MIN_BIN_ROWS), row_count)
        ranks = torch.logspace(math.log10(min_rows), math.log10(row_count), MAX_BIN_COUNT, device="cpu")
        self.edges = descending[ranks.round().long().unique()[:-1].to(descending.device)].unique()
        counts = torch.bincount(self.get_bin_indices(dataset_novelty), minlength=len(self.edges) + 1)
        self.fractions = counts.clamp(min=1) / row_count

    def get_bin_indices(self, novelty: Tensor) -> Tensor:
        return torch.bucketize(novelty, self.edges)

    def solve_linear_subproblem(self, coefficients: Tensor, xi: float) -> Tensor:
        """Return the halting probabilities p, [bins], that maximize `coefficients @ p` within the radius `xi`.

        The solution is proportional to `coefficients / fractions`, clipped to [0, 1].
        """
        direction = coefficients.double().clamp(min=0) / self.fractions
        direction = (direction / direction.max().clamp(min=1e-300)).float()

        def scale_direction(log_scale: Tensor) -> Tensor:
            return (direction * log_scale.exp()).clamp(max=1)

        def is_feasible(log_scale: Tensor) -> Tensor:
            return compute_halting_distance(scale_direction(log_scale), self.fractions) <= xi

        limit = direction.new_tensor(30.0)
        return scale_direction(bisect(is_feasible, -limit, limit, iterations=24))

    @torch.enable_grad()
    def minimize_objective(self, objective: Callable[[Tensor], Tensor], xi: float) -> Tensor:
        """Return the halting probabilities, [bins], that minimize `objective` within `xi`, by Frank-Wolfe."""
        halt_probability, iterates, values = torch.zeros_like(self.fractions), [], []
        for step in range(FRANK_WOLFE_ITERATIONS):
            value = objective(halt_probability.requires_grad_())
            (gradient,) = torch.autograd.grad(value, halt_probability)
            iterates.append(halt_probability.detach())
            values.append(value.detach())
            halt_probability = iterates[-1].lerp(self.solve_linear_subproblem(-gradient, xi), 2 / (step + 2))
        return iterates[int(torch.stack(values).argmin())]

    @torch.enable_grad()
    def find_radius(self, objective: Callable[[Tensor], Tensor], loss: float) -> float:
        """Return the radius within which halting lowers `objective` by `loss` to first order, at most `MAX_RADIUS`.

        For the gradient g, that decrease is `sqrt(xi * sum(g^2 / fractions)) / 2`.
        """
        halt_probability = torch.zeros_like(self.fractions, requires_grad=True)
        (gradient,) = torch.autograd.grad(objective(halt_probability), halt_probability)
        squared_norm = float((gradient.double().clamp(max=0).square() / self.fractions).sum())
        return min(4 * loss**2 / squared_norm, MAX_RADIUS) if squared_norm else MAX_RADIUS
