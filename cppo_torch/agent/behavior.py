"""A frozen clone of the behavior policy, with the scale of its error on the dataset."""

import copy
import math

import torch
from torch import Tensor, nn

from cppo_torch.nn.actors import Actor
from cppo_torch.replay.offline_buffer import OfflineBuffer

MIN_RESIDUAL_RATIO = 0.05  # the lower bound of `residual_std`, as a multiple of the dataset's action std
MAX_SAMPLE_ROWS = 20_000


class BehaviorModel(nn.Module):
    """`residual_std` measures the excitation: how much the logged action varies when the state is given."""

    residual_std: Tensor  # [action]
    max_entropy: Tensor  # a target entropy that a policy as random as the clone can reach
    anchor_scale: Tensor  # [action]

    def __init__(self, actor: Actor) -> None:
        super().__init__()
        self.actor = copy.deepcopy(actor).requires_grad_(False)
        self.register_buffer("residual_std", torch.ones(actor.action_size))
        self.register_buffer("max_entropy", torch.tensor(actor.get_target_entropy()))
        self.register_buffer("anchor_scale", torch.zeros(actor.action_size), persistent=False)
        self.has_anchor = False

    def set_anchor(self, weight: float, action_std: Tensor) -> None:
        """Make the actor's loss include `compute_anchor_penalty`, unless `weight` is 0."""
        self.anchor_scale, self.has_anchor = weight * (MIN_RESIDUAL_RATIO * action_std).square(), weight > 0

    @torch.no_grad()
    def fit(self, clone: Actor, data: OfflineBuffer) -> None:
        """Copy the pretrained `clone`, and measure its residual on `data`."""
        self.actor.load_state_dict(clone.state_dict())
        stride = math.ceil(len(data) / MAX_SAMPLE_ROWS)
        state, action = data.state[::stride], data.action[::stride]
        residual_std = (action - self.actor.get_mean_action(state)).square().mean(0).sqrt()
        self.residual_std.copy_(residual_std.maximum(MIN_RESIDUAL_RATIO * data.action_std))
        self.residual_std.masked_fill_(data.action_std == 0, 1.0)
        self.max_entropy.copy_(self.actor.compute_capped_entropy(state, self.residual_std))

    def standardize_action(self, state: Tensor, action: Tensor) -> Tensor:
        """Return `(action - clone(state)) / residual_std`, [batch, action]."""
        return (action - self.actor.get_mean_action(state)) / self.residual_std[..., None, :]

    def compute_anchor_penalty(self, state: Tensor, action: Tensor) -> Tensor:
        """Return `weight * mean(w z^2)`, for the standardized residual z and `w = (0.05 action_std / residual_std)^2`.

        w is 1 for an action that is a function of the state, so that the data cannot identify its effect.
        """
        mean_square = self.standardize_action(state, action).square().mean(-2)
        return (self.anchor_scale / self.residual_std.square() * mean_square).mean(-1)
