"""Policy learning in a fitted model, for every algorithm: pretrain, then alternate rollouts and updates."""

import copy
import math
from contextlib import nullcontext
from functools import partial

import torch
from torch import Tensor, nn

from cppo_torch.agent import best_episodes
from cppo_torch.agent.model_gradient import ModelGradientUpdater, SegmentLearner
from cppo_torch.agent.pretraining import CLONING_SETTINGS, clone_behavior, fit_critic_to_returns
from cppo_torch.agent.rollouts import RolloutBatch, RolloutGenerator
from cppo_torch.agent.sac import SACAgent
from cppo_torch.agent.snapshots import ActorSnapshots
from cppo_torch.agent.updates import Updater, UpdateRequest, UpdateSchedule
from cppo_torch.algos import Algorithm
from cppo_torch.algos.base import TrainingComponents
from cppo_torch.config.training import TrainConfig
from cppo_torch.dynamics.ensemble import EnsembleDynamics
from cppo_torch.errors import DivergenceError
from cppo_torch.nn.actors import Actor, build_actor
from cppo_torch.nn.device import DeviceContext
from cppo_torch.replay.model_buffer import ModelBuffer
from cppo_torch.replay.offline_buffer import OfflineBuffer
from cppo_torch.replay.returns import compute_returns_to_go
from cppo_torch.training.scheduler import Job, Turn

DIVERGENCE_FACTOR = 3  # a Q-value above this multiple of `value_bound` is a divergence


class Learner(nn.Module):
    """Its state dict is sufficient to resume after `step_count` updates."""

    step_count: Tensor
    rollout_states: Tensor  # [rollout.batch_size, state]
    replay_indices: Tensor  # [rollout.batch_size], the dataset rows of the rollouts' exogenous features
    max_model_reward: Tensor

    def __init__(
        self,
        algorithm: Algorithm,
        dynamics: EnsembleDynamics,
        data: OfflineBuffer,
        settings: TrainConfig,
        context: DeviceContext,
    ) -> None:
        super().__init__()
        if dynamics.is_counter.any():  # offline evaluation keeps the caller's unmasked buffer
            data = copy.copy(data)
            data.state, data.next_state = map(dynamics.mask_counters, (data.state, data.next_state))
        self.data, self.settings, self.uses_model = data, settings, algorithm.uses_model
        self.agent = agent = SACAgent(data.normalizer, settings.sac, context.dtype)
        self.selects_policy = settings.select and algorithm.selects_policy
        has_snapshots = self.selects_policy and not settings.extrapolate
        self.snapshots = ActorSnapshots(len(agent.actor.net.flat_parameters), has_snapshots)
        return_bias = settings.rollout.favour if self.uses_model else 0
        self.rollouts = RolloutGenerator(
            data, dynamics, agent.behavior, settings, return_bias, agent.compute_state_value
        )
        self.model_buffer = ModelBuffer(settings.rollout, data.normalizer.state_size, data.normalizer.action_size)
        start_indices = self.rollouts.sample_start_indices(settings.rollout.rollout_count)
        self.register_buffer("rollout_states", data.state[start_indices])
        self.register_buffer("replay_indices", start_indices, persistent=data.normalizer.has_exogenous_columns)
        self.register_buffer("drift_factor", self.rollouts.drift_factor)  # stored, since a method may modify the model
        self.register_buffer("step_count", torch.zeros((), dtype=torch.int64))
        self.register_buffer("max_model_reward", torch.zeros(()), persistent=data.has_unbounded_rewards)
        self.limits = data.limits  # as a submodule, its margin is in the checkpoint
        self.parts = TrainingComponents(data, dynamics, agent, settings)
        self.method = algorithm.build(self.parts)
        max_return = float(data.reward.max()) / (1 - settings.sac.discount)
        self.value_bound = max(max_return, self.rollouts.absorbing_value, 1.0)
        method, self.context = self.method, context
        self.overlaps = settings.rollout.overlap and method.has_default_losses and method.is_built_in
        self.updater = Updater(agent, method.critic_loss if self.uses_model else None, method.actor_loss, context)
        is_capturable = method.is_built_in and data.decoder is None  # the user's functions run on the host
        self.model_gradient = ModelGradientUpdater(agent, context.uses_worker_thread)
        self.uses_model_gradient = self.uses_model and bool(settings.rollout.gradient_steps)
        steps = [partial(self.advance_model, updates_actor) for updates_actor in (False, True)]
        self._advance_model = list(map(context.capture_graph, steps)) if is_capturable else steps

    def pretrain(self) -> None:
        """Fit the actor to the dataset's actions, start the method, and fit the critics to the dataset's returns."""
        data, agent, sac = self.data, self.agent, self.settings.sac
        if self.limits is not None and self.uses_model:
            self.limits.fit_margin(self.parts.dynamics.compute_prediction_std(data), data.next_state)
        steps = min(sac.bc_pretrain_steps, self.settings.total_updates)
        batch_indices = self.rollouts.sample_start_indices(steps, sac.batch_size)
        clone_behavior(agent.actor, data, batch_indices, CLONING_SETTINGS[sac.bc_optimiser or "adam"])
        agent.behavior.fit(agent.actor, data)
        self.method.start()
        with torch.no_grad():
            indices = torch.arange(len(data), device=data.device)
            reward, discount = data.compute_step_rewards(indices, self.method.logged_halt(indices), sac.discount)
            bootstrap_value = float(reward.mean() / (1 - discount.mean()))
            returns = compute_returns_to_go(reward, discount, data.episode_end, bootstrap_value)
        fit_critic_to_returns(agent.critic, data, returns, data.sample_indices(steps // 3, sac.batch_size))
        agent.averaged_actor.load_state_dict(agent.actor.state_dict())
        agent.target_critic.load_state_dict(agent.critic.state_dict())

    def fit_best_episode_clone(self) -> Actor | None:
        """Return a new actor that clones the dataset's best episodes, or None if the dataset has too few rows."""
        if len(self.data) <= best_episodes.MIN_ROW_COUNT:
            return None
        actor = build_actor(self.data.normalizer, self.agent.hidden_sizes, self.context.dtype).to(self.data.device)
        best_episodes.clone_best_episodes(actor, self.data, self.settings)
        return actor

    def run_iteration(self) -> Job[dict[str, float]]:
        """Generate one rollout batch, run up to `rollout.interval` updates, and return the metrics."""
        start, total_updates = int(self.step_count), self.settings.total_updates
        indices = range(start, min(start + self.settings.rollout.update_interval, total_updates))
        self.agent.set_learning_rates(start / total_updates)
        if self.uses_model_gradient:
            self.model_gradient.scale_learning_rates()
        if temperature := self.settings.sac.fixed_temperature:
            self.agent.fix_temperature(temperature / self.data.rewards.unit)
        if self.uses_model:
            tensor_metrics = yield from self._run_model_based_updates(indices)
        else:
            tensor_metrics = self._run_offline_updates(indices)
        self.step_count += len(indices)
        metrics = {name: float(value) for name, value in tensor_metrics.items()} | self.method.metrics()
        self._check_divergence(metrics)
        self.snapshots.store_if_due(self.agent.averaged_actor.net.flat_parameters, indices, total_updates)
        return metrics

    def generate_rollouts(self, learn: SegmentLearner | None = None) -> RolloutBatch:
        states, replay_indices = self.rollout_states, self.replay_indices
        return self.rollouts.generate_rollouts(states, replay_indices, self.agent.actor, self.method, learn)

    def advance_model(self, updates_actor: bool) -> RolloutBatch:
        """Generate a rollout batch, and let the method respond to it. `updates_actor` backpropagates through it."""
        with self.model_gradient.open_pipeline() if updates_actor else nullcontext() as learn:
            batch = self.generate_rollouts(learn)
        self.method.update_model(batch.transitions)
        if self.data.has_unbounded_rewards:
            self.max_model_reward.copy_(self.max_model_reward.maximum(batch.transitions.reward.max()))
        return batch

    def collect_rollouts(self, iteration: int, updates_actor: bool = False) -> RolloutBatch:
        """Advance the model, and store its rollout batch as that of `iteration`."""
        batch = self._advance_model[updates_actor]()
        self.model_buffer.store_rollouts(iteration, batch.packed_n_step)
        return batch

    def sample_batches(self, batch_count: int, iteration: int) -> Tensor:
        """Return [batch_count, sac.batch_size, packed]. In each batch, dataset rows precede model rows."""
        sac = self.settings.sac
        model_rows = self.model_buffer.sample_batches(batch_count, sac.batch_size - sac.offline_row_count, iteration)
        offline_rows = self.data.sample_batches(batch_count, sac.offline_row_count, sac, self.method.logged_halt)
        return torch.cat([offline_rows, model_rows], 1)

    def _run_model_based_updates(self, indices: range) -> Job[dict[str, Tensor]]:
        """With `overlaps`, the rollouts of the next iteration are generated during the updates of this one."""
        sac, iteration = self.settings.sac, indices.start // self.settings.rollout.update_interval
        warmup_steps = min(sac.critic_warmup_steps, self.settings.total_updates // 10)
        schedule = UpdateSchedule(
            indices, warmup_steps, None if self.uses_model_gradient else sac.actor_update_interval
        )
        updates_actor = self.uses_model_gradient and indices.stop > warmup_steps
        self.method.start_iteration()
        if iteration == 0 or not self.overlaps:
            rollouts = self.collect_rollouts(iteration, updates_actor)
        batches = self.sample_batches(len(indices), iteration)
        if self.method.has_default_losses:
            noise_size = 0 if self.data.normalizer.discrete else self.data.normalizer.action_size
            noise = torch.randn(schedule.count_losses(), sac.batch_size, noise_size, device=batches.device)
            finish_updates = yield UpdateRequest(self.agent, self.context, schedule, batches, noise)
            if self.overlaps:
                rollouts = self.collect_rollouts(iteration + 1, updates_actor)
            yield Turn.NEXT
            metrics = finish_updates()
        else:
            metrics = self.updater.run_updates(schedule, batches)
        if updates_actor:
            self.agent.actor_optimizer.update_eigenbases()
            metrics |= self.model_gradient.metrics
        self.value_bound = max(self.value_bound, float(self.max_model_reward) / (1 - sac.discount))
        temperature, value_bound = self.agent.log_temperature.exp(), torch.tensor(self.value_bound)
        return rollouts.metrics | metrics | {"temperature": temperature, "value_bound": value_bound}

    def _run_offline_updates(self, indices: range) -> dict[str, Tensor]:
        sac = self.settings.sac
        batches = self.data.sample_batches(len(indices), sac.batch_size, sac, self.method.logged_halt)
        return {"actor_loss": self.updater.run_updates(UpdateSchedule(indices, 0, 1), batches)["actor_loss"]}

    def _check_divergence(self, metrics: dict[str, float]) -> None:
        non_finite = [name for name, value in metrics.items() if not math.isfinite(value)]
        if non_finite or not all(parameters.isfinite().all() for parameters in self.agent.parameters()):
            reason = f"{non_finite[0] if non_finite else 'a parameter'} is not finite"
        elif (value_max := metrics.get("value_max", 0)) > DIVERGENCE_FACTOR * self.value_bound:
            reason = f"value_max={value_max:.3g} exceeds {DIVERGENCE_FACTOR} * value_bound ({self.value_bound:.3g})"
        else:
            return
        sac = self.settings.sac
        raise DivergenceError(
            f"training diverged by update {int(self.step_count)}: {reason}. Decrease sac.critic_lr ({sac.critic_lr}) "
            f"or sac.gamma ({sac.gamma}), or increase the pessimism, such as algo.xi"
        )
