"""The base class of every algorithm's implementation. A subclass overrides only the hooks that it changes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from cppo_torch.agent.sac import SACAgent
from cppo_torch.config.training import TrainConfig
from cppo_torch.dynamics.ensemble import DynamicsPrediction, EnsembleDynamics
from cppo_torch.nn.distributions import sample_gaussian
from cppo_torch.replay.batch import TransitionBatch
from cppo_torch.replay.offline_buffer import OfflineBuffer


@dataclass(frozen=True)
class TrainingComponents:
    """The objects that the trainer builds and saves, and the run's settings."""

    data: OfflineBuffer
    dynamics: EnsembleDynamics
    agent: SACAgent
    settings: TrainConfig


class Method(nn.Module):
    """SAC in the fitted model. A subclass's parameters and buffers are saved in every checkpoint.

    Tensors are in the networks' units. The first `offline_row_count` rows of a batch come from the dataset.
    """

    def __init__(self, parts: TrainingComponents, settings: Any) -> None:
        super().__init__()
        self.parts, self.settings = parts, settings
        self.offline_row_count = parts.settings.sac.offline_row_count

    @property
    def has_default_losses(self) -> bool:
        """Whether the losses depend on the agent alone, so that updates can be batched and overlap the rollouts."""
        return type(self).critic_loss is Method.critic_loss and type(self).actor_loss is Method.actor_loss

    @property
    def is_built_in(self) -> bool:
        """Only a plugin's hooks may synchronize with the host, or modify the agent."""
        return type(self).__module__.startswith(f"{__package__}.")

    def start(self) -> None:
        """Called once, after the model is fitted."""

    def start_iteration(self) -> None:
        """Called before each rollout batch, outside any CUDA graph."""

    def outcome(self, forecast: DynamicsPrediction, mean: Tensor, std: Tensor) -> Tensor:
        """Sample the next state and the reward, [batch, state + 1], given the Gaussian of each row's member."""
        return sample_gaussian(mean, std)

    def penalty(self, forecast: DynamicsPrediction) -> Tensor:
        """Return the amount to subtract from each model reward, [batch]."""
        return torch.zeros_like(forecast.novelty)

    def halt(self, forecast: DynamicsPrediction) -> Tensor:
        """Return each model step's probability of a transition to the failure state, [batch]."""
        return torch.zeros_like(forecast.novelty)

    def logged_halt(self, rows: Tensor) -> Tensor:
        """Return the same probability for the dataset indices `rows`, in the shape of `rows`."""
        return torch.zeros(rows.shape, device=rows.device)

    def update_model(self, visited: TransitionBatch) -> None:
        """Called after each rollout batch, with its single-step transitions."""

    def critic_loss(self, batch: TransitionBatch) -> tuple[Tensor, Tensor]:
        """Return the loss, and the detached Q-values [critics, batch]."""
        return self.parts.agent.compute_td_loss(batch)

    def actor_loss(self, batch: TransitionBatch) -> tuple[Tensor, Tensor]:
        """Return the loss, and the detached entropy."""
        return self.parts.agent.compute_actor_loss(batch)

    def metrics(self) -> dict[str, float]:
        """Return metrics to log after each iteration."""
        return {}

    def summary(self) -> dict[str, float]:
        """Return metrics for `result.json`."""
        return {}
