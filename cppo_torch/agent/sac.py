"""Soft actor-critic with n-step targets. The targets have no entropy term."""

import copy
import math
from collections.abc import Callable

import torch
from torch import Tensor, nn

from cppo_torch.agent.behavior import BehaviorModel
from cppo_torch.config.training import SACConfig
from cppo_torch.nn.actors import Actor, build_actor
from cppo_torch.nn.critics import Critic
from cppo_torch.nn.normalization import Normalizer
from cppo_torch.nn.optimizers import Adam, build_optimizer
from cppo_torch.replay.batch import TransitionBatch

LossFunction = Callable[..., tuple[Tensor, Tensor]]  # of a `TransitionBatch`, and optionally of the actor's noise
CRITIC_METRICS = ("critic_loss", "value", "value_max")
ACTOR_METRICS = ("actor_loss", "entropy")


class SACAgent(nn.Module):
    """The actor, the critics, their averaged copies and their optimizers. `averaged_actor` is the final policy.

    The losses and the updates also apply to an agent whose tensors have a leading run axis; see `agent.updates`.
    """

    log_temperature: Tensor
    default_entropy: Tensor
    tau: Tensor

    def __init__(self, normalizer: Normalizer, settings: SACConfig, dtype: torch.dtype) -> None:
        super().__init__()
        self.settings, self.state_size = settings, normalizer.state_size
        assert settings.hidden_size is not None, "`train` sets sac.hidden_size from the data"
        self.hidden_sizes = [settings.hidden_size] * settings.num_layers
        self.actor = build_actor(normalizer, self.hidden_sizes, dtype)
        self.critic = Critic(normalizer, settings.critic_count, self.hidden_sizes, dtype)
        self.averaged_actor = copy.deepcopy(self.actor).requires_grad_(False)
        self.target_critic = copy.deepcopy(self.critic).requires_grad_(False)
        self.register_buffer("log_temperature", torch.tensor(math.log(settings.init_temperature)))
        self.actor_optimizer = build_optimizer(settings.optimiser, self.actor.net, settings.initial_actor_lr)
        self.critic_optimizer = build_optimizer(settings.optimiser, self.critic.net, settings.critic_lr)
        self.temperature_optimizer = Adam(self.log_temperature, settings.initial_actor_lr)
        self.behavior = BehaviorModel(self.actor)
        self.register_buffer("default_entropy", torch.tensor(self.actor.get_target_entropy()), persistent=False)
        self.register_buffer("tau", torch.tensor(settings.polyak_coefficient), persistent=False)

    @property
    def target_entropy(self) -> Tensor:
        return self.behavior.max_entropy if self.settings.entropy_from_data else self.default_entropy

    def set_learning_rates(self, progress: float) -> None:
        """Apply the cosine schedules at `progress`, the completed fraction of the run."""
        settings, decay = self.settings, (1 - math.cos(math.pi * progress)) / 2
        self.actor_optimizer.lr.fill_(settings.initial_actor_lr * (1 - decay))
        self.critic_optimizer.lr.fill_(settings.critic_lr * (1 - settings.critic_lr_decay * decay))

    def fix_temperature(self, temperature: float) -> None:
        self.log_temperature.fill_(math.log(temperature))
        self.temperature_optimizer.lr.zero_()

    def reduce_q_values(self, q_values: Tensor) -> Tensor:
        """Reduce [critics, batch] to [batch]."""
        if len(q_values) == 1:
            return q_values.squeeze(0)
        return q_values.amin(0) if self.settings.q_reduction == "min" else q_values.mean(0)

    def compute_state_value(self, state: Tensor, noise: Tensor | None = None, actor: Actor | None = None) -> Tensor:
        """Return V(s), [batch]: the target critics' value of one action from `actor`, by default the agent's."""
        return self.reduce_q_values(self.target_critic(state, (actor or self.actor).compute_action(state, noise)))

    @torch.no_grad()
    def compute_bellman_target(self, batch: TransitionBatch, noise: Tensor | None = None) -> Tensor:
        """Return `reward + discount * V(next_state)`, [batch]."""
        return torch.addcmul(batch.reward, batch.discount, self.compute_state_value(batch.next_state, noise))

    def compute_critic_loss(self, batch: TransitionBatch, target: Tensor) -> tuple[Tensor, Tensor]:
        """Return `mean((Q(s, a) - target)^2)`, and the detached Q-values [critics, batch]."""
        q_values = self.critic(batch.state, batch.action)
        return (q_values - target).square().mean((0, -1)), q_values.detach()

    def compute_td_loss(self, batch: TransitionBatch, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        return self.compute_critic_loss(batch, self.compute_bellman_target(batch, noise))

    def compute_actor_loss(self, batch: TransitionBatch, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return `mean(temperature * log pi(a|s) - Q(s, a))` for `a ~ pi(.|s)` plus any anchor, and the entropy."""
        action, log_probability = self.actor(batch.state, noise)
        value = self.reduce_q_values(self.critic(batch.state, action, frozen=True)).mean(-1)
        return self.regularize_value(value, batch.state, action, log_probability)

    def regularize_value(
        self, value: Tensor, state: Tensor, action: Tensor, log_probability: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the loss that maximizes `value` and the entropy of `action`, less any anchor, and that entropy."""
        entropy = -log_probability.mean(-1)
        if self.behavior.has_anchor:
            value = value - self.behavior.compute_anchor_penalty(state, action)
        return -value - self.log_temperature.exp() * entropy, entropy.detach()

    def update_critic(self, compute_loss: LossFunction, packed_batch: Tensor, *noise: Tensor) -> Tensor:
        """Update the critics and their targets. Return the values of `CRITIC_METRICS`."""
        loss, q_values = compute_loss(TransitionBatch.unpack(packed_batch, self.state_size), *noise)
        parameters = self.critic.net.flat_parameters
        self.critic_optimizer.minimize_loss(parameters, loss)
        self.target_critic.net.flat_parameters.lerp_(parameters.detach(), self.tau[..., None])
        return torch.stack([loss.detach(), q_values.mean((0, -1)), q_values.amax((0, -1))], -1)

    def update_actor(self, compute_loss: LossFunction, packed_batch: Tensor, *noise: Tensor) -> Tensor:
        """Return the values of `ACTOR_METRICS`."""
        loss, entropy = compute_loss(TransitionBatch.unpack(packed_batch, self.state_size), *noise)
        self.step_actor(torch.autograd.grad(loss.sum(), self.actor.net.flat_parameters)[0], entropy)
        return torch.stack([loss.detach(), entropy], -1)

    def step_actor(self, gradient: Tensor, entropy: Tensor) -> None:
        """Update the actor, its average and the temperature."""
        parameters, power = self.actor.net.flat_parameters, self.settings.averaging_power
        self.actor_optimizer.step(parameters, gradient)
        self.temperature_optimizer.step(self.log_temperature, entropy - self.target_entropy)
        weight = 1.0 if power is None else (1 + power) / (self.actor_optimizer.step_count + power)
        self.averaged_actor.net.flat_parameters.lerp_(parameters.detach(), weight)
