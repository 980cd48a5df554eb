"""Sampling, densities and L1 distances of the distributions that the models use."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus


def compute_beta_nll(mean: Tensor, log_variance: Tensor, target: Tensor, beta: float) -> Tensor:
    """Return `((mean - target)^2 / variance + log variance) * detach(variance)^beta`, elementwise.

    The factor (Seitzer et al., 2022) does not move the optimum, and increases the gradient of high-variance rows.
    """
    nll = (mean - target).square() * (-log_variance).exp() + log_variance
    return nll * (beta * log_variance.detach()).exp()


def compute_log_density(mean: Tensor, std: Tensor, value: Tensor) -> Tensor:
    """Return the log density of a diagonal Gaussian over the last axis."""
    return -(0.5 * (((value - mean) / std).square() + math.log(2 * math.pi)) + std.log()).sum(-1)


def soft_clamp(value: Tensor, low: float, high: float) -> Tensor:
    return low + softplus(high - softplus(high - value) - low)


def compute_shift_distance(mahalanobis_distance: Tensor) -> Tensor:
    """Return the L1 distance between two Gaussians of equal covariance, given the distance between their means."""
    return 2 * torch.erf(mahalanobis_distance / (2 * math.sqrt(2)))


def compute_halting_distance(halt_probability: Tensor, weights: Tensor) -> Tensor:
    """Return the weighted mean squared L1 distance from the MLE. Both tensors are [points]; `weights` sums to 1.

    Moving probability p to a state outside the MLE's support changes the distribution by exactly 2p in L1.
    """
    return (2 * halt_probability).square() @ weights


def sample_gaussian(mean: Tensor, std: Tensor) -> Tensor:
    return torch.addcmul(mean, std, torch.randn_like(mean))


def sample_squashed_gaussian(mean: Tensor, log_std: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """Return a reparameterized sample of tanh(Gaussian), and its log density over the last axis.

    `noise` is standard normal, in the shape of `mean`. By default it is drawn here.
    """
    noise = torch.randn_like(mean) if noise is None else noise
    unsquashed = torch.addcmul(mean, log_std.exp(), noise)
    log_jacobian = 2 * (math.log(2) - unsquashed - softplus(-2 * unsquashed))
    return unsquashed.tanh(), -(0.5 * (noise.square() + math.log(2 * math.pi)) + log_std + log_jacobian).sum(-1)
