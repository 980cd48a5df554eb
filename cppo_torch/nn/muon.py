"""Muon (Jordan et al., 2024), the optimizer of the dynamics model."""

import math
from collections.abc import Callable, Iterable

import torch
from torch import Tensor, nn

from cppo_torch.nn.ensemble_mlp import EnsembleMLP
from cppo_torch.nn.optimizers import Adam

# The coefficients (a, b, c) of the maps x -> a x + b x^3 + c x^5 of the singular values. Muon's own need about five
# iterations. Two iterations use the first of Polar Express (Amsel et al., 2025), scaled to a mean output near 1.
MUON_COEFFICIENTS = (3.4445, -4.775, 2.0315)
TWO_STEP_COEFFICIENTS = [(8.156, -22.483, 15.879), (2.830, -1.966, 0.35)]


def orthogonalize(matrices: Tensor, dtype: torch.dtype, iteration_count: int) -> Tensor:
    """Map the singular values of `matrices`, [ensemble, m, n], toward 1, with Newton-Schulz iterations."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalize(matrices.mT, dtype, iteration_count).mT
    x = (matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)).to(dtype)
    coefficients = TWO_STEP_COEFFICIENTS if iteration_count == 2 else [MUON_COEFFICIENTS] * iteration_count
    for index, (a, b, c) in enumerate(coefficients):
        gram = x @ x.mT
        if index == 0 and iteration_count == 2:  # this norm bounds the largest singular value more tightly
            norm = gram.norm(dim=(1, 2), keepdim=True) + 1e-12
            x, gram = x * norm.rsqrt(), gram / norm
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x


class Muon(nn.Module):
    """Muon on the hidden weights of an `EnsembleMLP`, and AdamW on its other parameters.

    Unlike `torch.optim.Muon`, it processes all members of a layer in one batched product.
    """

    def __init__(self, net: EnsembleMLP, lr: float, weight_decay: float, iteration_count: int) -> None:
        super().__init__()
        self.adam, self.iteration_count = Adam(net.flat_parameters, lr, weight_decay, beta2=0.99), iteration_count

    @property
    def lr(self) -> Tensor:
        return self.adam.lr

    @torch.no_grad()
    def step(self, net: EnsembleMLP, gradient: Tensor, map_layers: Callable[..., Iterable[None]] = map) -> None:
        """`map_layers` works like `map`, and may use threads."""
        direction = self.adam.compute_direction(gradient)

        def replace_direction(layer: tuple[Tensor, ...]) -> None:
            weight_direction, weight_gradient, momentum = layer
            orthogonal = orthogonalize(weight_gradient.lerp(momentum, 0.9), net.dtype, self.iteration_count)
            scale = 0.2 * math.sqrt(max(momentum.shape[1:]))  # matches the RMS of a typical Adam step
            weight_direction.copy_(-scale * orthogonal)

        views = (net.get_weights(flat)[:-1] for flat in (direction, gradient, self.adam.exp_avg))
        list(map_layers(replace_direction, list(zip(*views, strict=True))))
        self.adam.apply_direction(net.flat_parameters, direction)
