"""Supervised training of the actor and the critics on the dataset."""

import torch
from torch import Tensor

from cppo_torch.nn.actors import Actor
from cppo_torch.nn.critics import Critic
from cppo_torch.nn.optimizers import SupervisedSettings, fit_supervised
from cppo_torch.replay.offline_buffer import OfflineBuffer

# For each `sac.bc_optimiser`. A large lr with weight decay gives a smoother clone, which stays closer to the data.
CLONING_SETTINGS = {"adam": SupervisedSettings(), "soap": SupervisedSettings("soap", 1e-2, 0.4)}


@torch.enable_grad()
def clone_behavior(actor: Actor, data: OfflineBuffer, batch_indices: Tensor, settings: SupervisedSettings) -> None:
    """Fit `actor` to the dataset's actions on the rows `batch_indices`, [steps, batch]."""

    def compute_loss(indices: Tensor) -> Tensor:
        return actor.compute_cloning_loss(data.state[indices], data.action[indices])

    fit_supervised(actor.net, compute_loss, batch_indices, settings)


def fit_critic_to_returns(critic: Critic, data: OfflineBuffer, returns: Tensor, batch_indices: Tensor) -> None:
    """Minimize `mean((Q(s, a) - returns)^2)` on the rows `batch_indices`, [steps, batch]. `returns` is [rows]."""

    def compute_loss(indices: Tensor) -> Tensor:
        return (critic(data.state[indices], data.action[indices]) - returns[indices]).square().mean()

    _, output_bias = critic.net.get_output_layer()
    output_bias.fill_(returns.mean())
    fit_supervised(critic.net, compute_loss, batch_indices, SupervisedSettings())
