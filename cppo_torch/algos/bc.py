"""Behavior cloning: fit the actor to the dataset's actions."""

from torch import Tensor

from cppo_torch.algos.base import Method
from cppo_torch.replay.batch import TransitionBatch


class BCMethod(Method):
    def actor_loss(self, batch: TransitionBatch) -> tuple[Tensor, Tensor]:
        loss = self.parts.agent.actor.compute_cloning_loss(batch.state, batch.action)
        return loss, self.parts.agent.target_entropy  # gives the temperature a zero gradient
