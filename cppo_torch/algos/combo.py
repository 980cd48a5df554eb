"""COMBO (Yu et al., 2021): decrease Q-values on the batch's states, and increase them on dataset actions."""

import math

import torch
from torch import Tensor

from cppo_torch.algos import COMBO
from cppo_torch.algos.base import Method, TrainingComponents
from cppo_torch.errors import InputError
from cppo_torch.replay.batch import TransitionBatch


class COMBOMethod(Method):
    def __init__(self, parts: TrainingComponents, settings: COMBO) -> None:
        super().__init__(parts, settings)
        if not self.offline_row_count:
            ratio = parts.settings.sac.real_ratio
            raise InputError(f"algo=combo needs dataset rows in each batch, and sac.real_ratio={ratio} gives none")

    @torch.no_grad()
    def sample_proposals(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return actions [samples, batch, action] and their log densities [samples, batch].

        Half are uniform and half come from the actor. Discrete actions are enumerated instead.
        """
        actor, sample_count = self.parts.agent.actor, self.settings.samples
        if self.parts.data.normalizer.discrete:
            actions = torch.eye(actor.action_size, device=state.device)[:, None].expand(-1, len(state), -1)
            return actions, torch.full_like(actions[..., 0], -math.log(actor.action_size))
        action, log_density = actor(state.repeat(sample_count, 1))
        actions = torch.cat([2 * torch.rand_like(action) - 1, action])
        log_densities = torch.cat([torch.full_like(log_density, -actor.action_size * math.log(2)), log_density])
        return actions.view(2 * sample_count, len(state), -1), log_densities.view(2 * sample_count, -1)

    def compute_conservative_penalty(self, batch: TransitionBatch) -> Tensor:
        """Return `mean(log integral exp Q(s, a) da)`, by importance sampling, minus `mean(Q)` on the dataset rows.

        Q is in the dataset's reward units here, so the log-sum-exp has the paper's temperature.
        """
        critic, unit = self.parts.agent.critic, self.parts.data.rewards.unit
        actions, log_density = self.sample_proposals(batch.state)
        q_values = critic(batch.state.repeat(len(actions), 1), actions.flatten(0, 1)).view(-1, *log_density.shape)
        soft_maximum = (unit * q_values - log_density).logsumexp(1) - math.log(len(actions))
        offline_q_values = critic(batch.state[: self.offline_row_count], batch.action[: self.offline_row_count])
        return soft_maximum.mean() - unit * offline_q_values.mean()

    def critic_loss(self, batch: TransitionBatch) -> tuple[Tensor, Tensor]:
        loss, q_values = super().critic_loss(batch)
        penalty = self.settings.weight * self.compute_conservative_penalty(batch)
        return loss + penalty / self.parts.data.rewards.unit**2, q_values
