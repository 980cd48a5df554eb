"""MOBILE (Sun et al., 2023): subtract the members' std of the next value from each model transition's target."""

import torch
from torch import Tensor

from cppo_torch.algos import MOBILE
from cppo_torch.algos.base import Method
from cppo_torch.dynamics.sampling import sample_transition
from cppo_torch.replay.batch import TransitionBatch


class MOBILEMethod(Method):
    settings: MOBILE

    @torch.no_grad()
    def compute_inconsistency(self, state: Tensor, action: Tensor) -> Tensor:
        """Return the std over the members of each member's mean next-state value, [batch]."""
        dynamics = self.parts.dynamics
        members = torch.arange(min(self.settings.members, dynamics.net.ensemble_size), device=state.device)
        member_indices = members[:, None].expand(self.settings.samples, -1, -1)
        prediction = dynamics.predict_transition(state, action)
        step = sample_transition(
            dynamics, prediction, member_indices, sample_outcome=lambda mean, std: mean + std * torch.randn_like(mean)
        )  # the default's fused multiply-add rounds differently, which would change resumed runs
        values = self.parts.agent.compute_state_value(step.next_state.flatten(0, 2))
        return values.view_as(step.reward).mean(0).std(0)

    def critic_loss(self, batch: TransitionBatch) -> tuple[Tensor, Tensor]:
        """An n-step target is penalized n times by its first step's inconsistency, and clipped at the failure value."""
        agent, model_rows = self.parts.agent, slice(self.offline_row_count, None)
        target = agent.compute_bellman_target(batch)
        weight = self.settings.weight * agent.settings.n_step
        target[model_rows] -= weight * self.compute_inconsistency(batch.state[model_rows], batch.action[model_rows])
        return agent.compute_critic_loss(batch, target.clamp(min=0))
