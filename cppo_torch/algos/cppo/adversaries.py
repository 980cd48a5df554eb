"""Perturbations of the MLE, with their L1 distance from it."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cppo_torch.nn.distributions import compute_shift_distance

MAX_MAHALANOBIS_DISTANCE = 6.0  # Gaussians this far apart are within 0.3% of the largest L1 distance
MAX_ENSEMBLE_STDS = 3.0  # the longest move of `BlendAdversary`


class ShiftDirection(NamedTuple):
    unit_shift: Tensor  # [batch, outcome], the change of the mean at a Mahalanobis distance of 1
    max_length: Tensor  # [batch], as a Mahalanobis distance


class Adversary(nn.Module):
    """Its magnitude at a row is `sigmoid(logit + logit_bias)`. It learns `logit_bias`. Tensors are [batch]."""

    def __init__(self) -> None:
        super().__init__()
        self.logit_bias = nn.Parameter(torch.zeros(()))

    def compute_magnitude(self, logit: Tensor) -> Tensor:
        return torch.sigmoid(logit + self.logit_bias)

    def compute_distance(self, logit: Tensor) -> Tensor:
        """Return each row's L1 distance from the MLE, or an upper bound on it."""
        raise NotImplementedError


class HaltingAdversary(Adversary):
    """The model `(1 - p) MLE + p failure`. The MLE never reaches the failure state, so the distance is exactly 2p."""

    def compute_distance(self, logit: Tensor) -> Tensor:
        return 2 * self.compute_magnitude(logit)


class MeanShiftAdversary(Adversary):
    """Moves every member's mean by the same Mahalanobis distance, in the direction of the value's steepest descent.

    The distance is exact for one member, and by convexity an upper bound for their mixture.
    """

    def compute_mahalanobis_distance(self, logit: Tensor) -> Tensor:
        return MAX_MAHALANOBIS_DISTANCE * self.compute_magnitude(logit)

    def compute_distance(self, logit: Tensor) -> Tensor:
        return compute_shift_distance(self.compute_mahalanobis_distance(logit))

    def compute_shift_length(self, logit: Tensor, direction: ShiftDirection) -> Tensor:
        """Return the multiple of `direction.unit_shift` by which the mean moves."""
        return self.compute_mahalanobis_distance(logit).minimum(direction.max_length)

    def find_direction(self, member_means: Tensor, std: Tensor, gradient: Tensor) -> ShiftDirection:
        """`member_means` is [ensemble, batch, outcome]. The noise `std` and the value's `gradient` omit that axis."""
        unit_shift = nn.functional.normalize(-gradient * std, dim=-1) * std
        return ShiftDirection(unit_shift, torch.full_like(std[:, 0], torch.inf))


class BlendAdversary(MeanShiftAdversary):
    """The same within the span of the members' deviations, by at most `MAX_ENSEMBLE_STDS` of their std."""

    def find_direction(self, member_means: Tensor, std: Tensor, gradient: Tensor) -> ShiftDirection:
        deviations = member_means - member_means.mean(0)
        weights = nn.functional.normalize((deviations * -gradient).sum(-1, keepdim=True), dim=0)
        direction = (weights * deviations).sum(0) * len(deviations) ** -0.5  # one ensemble std
        length = torch.where(std > 0, direction / std, 0).norm(dim=-1).clamp(min=1e-12)
        return ShiftDirection(direction / length[:, None], MAX_ENSEMBLE_STDS * length)


def compute_joint_distance(distances: list[Tensor]) -> Tensor:
    """Return the L1 distance of composed perturbations: the unperturbed probability masses multiply."""
    total = distances[0]
    for distance in distances[1:]:
        total = total + distance * (1 - total / 2)
    return total
