"""Optimizers whose state is module buffers, so that it is moved, saved and captured in a CUDA graph with its owner."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

from cppo_torch.nn.ensemble_mlp import EnsembleMLP

WEIGHT_DECAY_STEPS = 1500  # a longer supervised fit has the same total weight decay as one of this length
COVARIANCE_INTERVAL, EIGENBASIS_INTERVAL, FIRST_EIGENBASIS_UPDATE = 10, 250, 40  # in updates


class Adam(nn.Module):
    """AdamW on one tensor. `lr` is a tensor, so a schedule can change it after graph capture.

    The parameters and every buffer but `step_count` may have a leading run axis.
    """

    lr: Tensor
    exp_avg: Tensor
    exp_avg_sq: Tensor
    step_count: Tensor

    def __init__(self, parameters: Tensor, lr: float, weight_decay: float = 0.0, beta2: float = 0.999) -> None:
        super().__init__()
        self.weight_decay, self.beta2 = weight_decay, beta2
        self.register_buffer("lr", parameters.new_tensor(lr), persistent=False)
        self.register_buffer("exp_avg", torch.zeros_like(parameters))
        self.register_buffer("exp_avg_sq", torch.zeros_like(parameters))
        self.register_buffer("step_count", parameters.new_zeros(()))

    def compute_direction(self, gradient: Tensor) -> Tensor:
        """Update the moments, and return the change of the parameters at a learning rate of 1."""
        direction = torch.zeros_like(gradient)
        adamw(
            [direction],
            [gradient],
            [self.exp_avg],
            [self.exp_avg_sq],
            [],
            [self.step_count],
            fused=True,
            capturable=gradient.is_cuda,
            amsgrad=False,
            beta1=0.9,
            beta2=self.beta2,
            lr=1.0,
            weight_decay=0.0,
            eps=1e-8,
            maximize=False,
        )
        return direction

    def apply_direction(self, parameters: Tensor, direction: Tensor) -> None:
        lr = self.lr[..., None] if parameters.dim() > self.lr.dim() else self.lr
        if self.weight_decay:
            parameters.mul_(1 - lr * self.weight_decay)
        parameters.addcmul_(direction, lr)

    @torch.no_grad()
    def step(self, parameters: Tensor, gradient: Tensor) -> None:
        self.apply_direction(parameters, self.compute_direction(gradient))

    def minimize_loss(self, parameters: Tensor, loss: Tensor) -> None:
        """Take one step on the gradient of `loss`, a scalar or one value for each run."""
        self.step(parameters, torch.autograd.grad(loss.sum(), parameters)[0])

    def update_preconditioner(self, update_index: int) -> None:
        """Call after each update, outside the CUDA graph. Plain Adam has nothing to update."""

    def update_covariances(self) -> None:
        """The part of `update_preconditioner` that a CUDA graph can hold."""

    def update_eigenbases(self) -> None:
        """The part that synchronizes with the host."""


class SupervisedSettings(NamedTuple):
    optimizer_name: str = "adam"
    peak_lr: float = 2e-3
    weight_decay: float = 0.0


def fit_supervised(
    net: EnsembleMLP, compute_loss: Callable[[Tensor], Tensor], batch_indices: Tensor, settings: SupervisedSettings
) -> None:
    """Take one step for each row of `batch_indices`, [steps, batch]. The lr decays to 0 over the second half."""
    optimizer = build_optimizer(settings.optimizer_name, net, settings.peak_lr).to(batch_indices.device)
    optimizer.weight_decay = settings.weight_decay * WEIGHT_DECAY_STEPS / max(len(batch_indices), WEIGHT_DECAY_STEPS)
    for step, indices in enumerate(batch_indices):
        optimizer.lr.fill_(settings.peak_lr * min(1, 2 * (1 - step / len(batch_indices))))
        optimizer.minimize_loss(net.flat_parameters, compute_loss(indices))
        optimizer.update_preconditioner(step)


def build_optimizer(name: str, net: EnsembleMLP, lr: float) -> Adam:
    return Soap(net, lr) if name == "soap" else Adam(net.flat_parameters, lr)


class Preconditioner(nn.Module):
    """An orthonormal `basis` of a layer's inputs, and the gradient `covariance` in it, each [ensemble, in, in]."""

    basis: Tensor
    covariance: Tensor

    def __init__(self, ensemble_size: int, input_size: int) -> None:
        super().__init__()
        self.register_buffer("basis", torch.eye(input_size).repeat(ensemble_size, 1, 1))
        self.register_buffer("covariance", torch.zeros(ensemble_size, input_size, input_size))

    def update_eigenbasis(self) -> Tensor:
        """Rotate `basis` to the eigenvectors of `covariance`. Return the rotation, [ensemble, in, in]."""
        covariance = self.covariance.double().nan_to_num(0, 0, 0)  # a run that has diverged must not stop its batch
        eigenvalues, eigenvectors = torch.linalg.eigh(covariance)
        self.covariance.copy_(eigenvalues.diag_embed())
        self.basis.copy_(self.basis @ eigenvectors.float())
        return eigenvectors.float()


class Soap(Adam):
    """One-sided SOAP (Vyas et al., 2024): Adam in the input-side eigenbasis of each weight's gradient covariance.

    A layer's inputs are strongly correlated, and Adam converges slowly in their low-variance directions, which encode
    the action's effect on the value. Until the first `update_eigenbases`, this equals Adam.
    """

    def __init__(self, net: EnsembleMLP, lr: float) -> None:
        super().__init__(net.flat_parameters, lr, beta2=0.99)
        self.get_weights, self.dtype = net.get_weights, net.dtype
        weights = net.get_weights(net.flat_parameters)
        self.preconditioners = nn.ModuleList(Preconditioner(*weight.shape[:2]) for weight in weights)

    def _iterate_layers(self, *flat_tensors: Tensor) -> Iterator[tuple[Any, ...]]:
        """Yield each layer's preconditioner, with that layer's weight-shaped view of each flat tensor."""
        return zip(self.preconditioners, *map(self.get_weights, flat_tensors), strict=True)

    def compute_direction(self, gradient: Tensor) -> Tensor:
        bases = [layer.basis.to(self.dtype) for layer, *_ in self._iterate_layers()]
        for basis, weight_gradient in zip(bases, self.get_weights(gradient), strict=True):
            weight_gradient.copy_(basis.mT @ weight_gradient.to(self.dtype))
        direction = super().compute_direction(gradient)
        for basis, weight_direction in zip(bases, self.get_weights(direction), strict=True):
            weight_direction.copy_(basis @ weight_direction.to(self.dtype))
        return direction

    def update_preconditioner(self, update_index: int) -> None:
        if update_index % COVARIANCE_INTERVAL == 0:
            self.update_covariances()
        if update_index % EIGENBASIS_INTERVAL == FIRST_EIGENBASIS_UPDATE:
            self.update_eigenbases()

    def update_covariances(self) -> None:
        """Accumulate the outer product of the momentum, which averages about ten gradients."""
        for preconditioner, momentum in self._iterate_layers(self.exp_avg):
            matrices = momentum.flatten(0, -3)
            preconditioner.covariance.flatten(0, -3).baddbmm_(matrices, matrices.mT, beta=0.95)

    def update_eigenbases(self) -> None:
        """Update each basis, and rotate Adam's moments into it."""
        for preconditioner, exp_avg, exp_avg_sq in self._iterate_layers(self.exp_avg, self.exp_avg_sq):
            rotation = preconditioner.update_eigenbasis()
            exp_avg.copy_(rotation.mT @ exp_avg)
            exp_avg_sq.copy_(rotation.square().mT @ exp_avg_sq)
