"""Parallel rollouts of the actor in the dynamics model."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor

from cppo_torch.agent.behavior import BehaviorModel
from cppo_torch.agent.model_gradient import RolloutSegment, SegmentLearner, clip_state_gradient
from cppo_torch.config.training import TrainConfig
from cppo_torch.dynamics.drift import estimate_drift_factor
from cppo_torch.dynamics.ensemble import CHUNK_SIZE, DynamicsPrediction, EnsembleDynamics
from cppo_torch.dynamics.sampling import NO_PERTURBATION, ModelPerturbation, sample_transition
from cppo_torch.nn.actors import Actor
from cppo_torch.replay.batch import TransitionBatch
from cppo_torch.replay.offline_buffer import OfflineBuffer
from cppo_torch.replay.returns import apply_termination, compute_n_step_return, get_n_step_indices

MAX_MIXING_SCALE = 3.0
DEFAULT_JITTER, EXTRAPOLATION_JITTER, TERMINATION_JITTER = 0.3, 0.1, 0.45
GRADIENT_CHUNK_COUNT = 4  # each segment of each chunk of the rollouts gives one actor update


class RolloutHooks(Protocol):
    """An algorithm's modifications of the fitted model; see `algos.base.Method`."""

    def outcome(self, forecast: DynamicsPrediction, mean: Tensor, std: Tensor) -> Tensor: ...
    def penalty(self, forecast: DynamicsPrediction) -> Tensor: ...
    def halt(self, forecast: DynamicsPrediction) -> Tensor: ...


class RolloutBatch(NamedTuple):
    """The `rollout.length * rollout.batch_size` transitions of one iteration."""

    transitions: TransitionBatch  # single steps
    packed_n_step: Tensor  # the n-step transitions from the same states, packed
    metrics: dict[str, Tensor]


def compute_mixing_scale(ensemble_std: float, target_std: float) -> float:
    """Return the scale s for which `ensemble_std * sqrt(1 + s^2)` reaches `target_std`, up to `MAX_MIXING_SCALE`."""
    return min(math.sqrt(max((target_std / ensemble_std) ** 2 - 1, 0)), MAX_MIXING_SCALE)


def get_base_jitter(settings: TrainConfig, has_terminations: bool) -> float:
    """Return the default of `rollout.jitter`, before its reduction for an exact model or a deterministic behavior."""
    if settings.extrapolate:
        return EXTRAPOLATION_JITTER
    # Model gradients do not pass through a termination, so only the noise keeps the policy away from one.
    return TERMINATION_JITTER if has_terminations and settings.rollout.gradient_steps else DEFAULT_JITTER


class RolloutGenerator:
    """Advances rollouts by `rollout.length` steps at a time. The caller owns their states, so they can persist."""

    def __init__(
        self,
        data: OfflineBuffer,
        dynamics: EnsembleDynamics,
        behavior: BehaviorModel,
        settings: TrainConfig,
        return_bias: float,
        compute_value: Callable[[Tensor], Tensor] | None = None,
    ) -> None:
        """`compute_value` is the critics' state value. It is used only if `data.has_unbounded_rewards`."""
        self.compute_value = compute_value if data.has_unbounded_rewards else None
        self.data, self.dynamics, self.settings, self.sac = data, dynamics, settings.rollout, settings.sac
        self.sample_start_indices = partial(data.sample_indices, return_bias=return_bias)
        self.start_ratio = settings.rollout.start_ratio or 0.0
        self.behavior, self.range_margin = behavior, settings.range_margin
        self.default_jitter = get_base_jitter(settings, bool(data.terminal.any())) * dynamics.get_error_ratio()
        self.mixing_scale = compute_mixing_scale(dynamics.get_ensemble_std(), settings.rollout.spread or 0.0)
        drift = settings.rollout.drift
        self.drift_factor = drift * estimate_drift_factor(dynamics, data) if drift else None
        self.reset_probability = 1 / (settings.rollout.mean_episode_length or math.inf)
        self.absorbing_value = data.rewards.compute_absorbing_value(self.sac.discount)

    def add_action_noise(self, action: Tensor) -> Tensor:
        """Return `action` plus the Gaussian noise of `rollout.jitter`, clipped to [-1, 1].

        The policy learns to recover from such feasible disturbances, and keeps a margin.
        """
        jitter = self.settings.jitter
        if self.data.normalizer.discrete:
            return action
        if jitter is None:
            std = (self.default_jitter * self.data.action_std).minimum(self.behavior.residual_std)
            action = torch.addcmul(action, torch.randn_like(action), std)
        elif jitter:
            action = torch.addcmul(action, torch.randn_like(action), self.data.action_std, value=jitter)
        return action.clamp(-1, 1)

    def sample_mixing_weights(self, rollout_count: int) -> Tensor | None:
        """Return weights [ensemble, rollout_count, 1] that sum to zero over the members, or None if mixing is off.

        They give each rollout a different model. A policy can overfit the errors of a few nearly identical members.
        """
        if not self.mixing_scale:
            return None
        ensemble_size = self.dynamics.net.ensemble_size
        weights = torch.randn(ensemble_size, rollout_count, 1, device=self.data.device)
        return (weights - weights.mean(0)) * (self.mixing_scale / math.sqrt(ensemble_size))

    def sample_perturbation(self, rollout_count: int) -> ModelPerturbation:
        """Return each rollout's model for one batch. White noise averages out, but a model's errors accumulate."""
        mixing_weights, factor = self.sample_mixing_weights(rollout_count), self.drift_factor
        drift = None if factor is None else torch.randn(rollout_count, len(factor), device=factor.device) @ factor
        return ModelPerturbation(mixing_weights, drift)

    def sample_step(
        self,
        state: Tensor,
        actor: Actor,
        hooks: RolloutHooks,
        perturbation: ModelPerturbation = NO_PERTURBATION,
        replay_indices: Tensor | None = None,
    ) -> tuple[TransitionBatch, Tensor, Tensor]:
        """Return a transition from each `state`, and its halt and termination probabilities, each [batch].

        Exogenous features follow the dataset rows `replay_indices`, [batch]. Without those they stay constant.
        """
        action = actor.sample_action(state)
        noisy_action = self.add_action_noise(action)
        prediction = self.dynamics.predict_transition(state, self.data.normalizer.round_randomly(noisy_action))
        action = action if self.settings.hide_jitter else noisy_action
        next_state, reward, _ = sample_transition(
            self.dynamics,
            prediction,
            perturbation=perturbation,
            noise=self.settings.noise,
            reward_noise=self.settings.reward_noise,
            reward_margin=self.range_margin,
            sample_outcome=partial(hooks.outcome, prediction),
        )
        next_state = self.dynamics.mask_counters(self.data.replay_exogenous(next_state, replay_indices))
        reward = self.data.compute_model_reward(state, prediction.action, next_state, reward)
        halt = hooks.halt(prediction)
        if self.compute_value is not None:  # the failure state, of value 0, must not be an escape from a lower value
            halt = halt * (self.compute_value(next_state) >= 0)
        termination = self.dynamics.get_termination_probability(self.data, prediction, next_state)
        reward = reward - hooks.penalty(prediction)
        if self.data.limits is not None:
            reward = reward - self.data.limits.compute_penalty(next_state)
        reward, discount = apply_termination(reward, halt, termination, self.sac.discount, self.absorbing_value)
        return TransitionBatch(state, action, reward, discount, next_state), halt, termination

    @torch.no_grad()
    def generate_rollouts(
        self,
        states: Tensor,
        replay_indices: Tensor,
        actor: Actor,
        hooks: RolloutHooks,
        learn: SegmentLearner | None = None,
    ) -> RolloutBatch:
        """Advance the rollouts at `states`, [rollouts, state], and write their last states back to it.

        `replay_indices`, [rollouts], are the dataset rows of their exogenous features, and are updated likewise.
        With `learn`, each segment of `rollout.gradient_steps` steps goes through it, and uses the actor that it gives.
        """
        chunk_size = len(states) if states.is_cuda else CHUNK_SIZE
        chunk_size = chunk_size if learn is None else math.ceil(len(states) / GRADIENT_CHUNK_COUNT)
        chunks = zip(states.split(chunk_size), replay_indices.split(chunk_size), strict=True)
        run_segment = learn or (lambda generate: generate(actor))
        outputs = [self._generate_chunk(chunk, indices, hooks, run_segment) for chunk, indices in chunks]
        packed, packed_n_step, probabilities = map(torch.cat, zip(*outputs, strict=True))
        transitions, (halt, termination) = TransitionBatch.unpack(packed, states.shape[1]), probabilities.mean(0)
        metrics = {"imagined_reward": transitions.reward.mean(), "imagined_halt": halt, "imagined_ending": termination}
        if self.data.limits is not None:
            metrics["violation_rate"] = self.data.limits.is_violated(transitions.next_state).float().mean()
        return RolloutBatch(transitions, packed_n_step, metrics)

    def sample_reset_rows(self, *shape: int) -> Tensor:
        """Return dataset rows, of which `start_ratio` begin an episode, so that the policy learns its own start-up."""
        rows = self.sample_start_indices(*shape)
        if not self.start_ratio:
            return rows
        first_rows = self.data.episode_starts[torch.randint_like(rows, len(self.data.episode_starts))]
        return torch.where(torch.rand(shape, device=rows.device) < self.start_ratio, first_rows, rows)

    def _generate_segment(
        self,
        states: Tensor,
        replay_indices: Tensor,
        reset_rows: Tensor,
        hooks: RolloutHooks,
        perturbation: ModelPerturbation,
        actor: Actor,
    ) -> RolloutSegment:
        """Advance `states` and `replay_indices` in place, by one step for each row of `reset_rows`, [steps, batch]."""
        steps, resets, probabilities = [], [], []
        state, rows = states.clone(), replay_indices
        for step_rows in reset_rows:
            step, halt, termination = self.sample_step(state, actor, hooks, perturbation, rows)
            if step.next_state.requires_grad:
                step.next_state.register_hook(clip_state_gradient)
            halt, termination = halt.detach(), termination.detach()
            resets.append(torch.rand_like(halt) >= (1 - halt) * (1 - termination) * (1 - self.reset_probability))
            if self.data.normalizer.has_exogenous_columns:
                resets[-1] |= self.data.episode_end[rows]
                rows = torch.where(resets[-1], step_rows, rows + 1)
            state = torch.where(resets[-1][:, None], self.data.state[step_rows], step.next_state)
            steps.append(step)
            probabilities.append(torch.stack([halt, termination], -1))
        states.copy_(state.detach())
        replay_indices.copy_(rows)
        transitions = TransitionBatch(*map(torch.stack, zip(*steps, strict=True)))
        return RolloutSegment(transitions, torch.stack(resets), torch.stack(probabilities))

    def _generate_chunk(
        self, states: Tensor, replay_indices: Tensor, hooks: RolloutHooks, run_segment: SegmentLearner
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the packed single-step and n-step transitions, and their halt and termination probabilities."""
        reset_rows = self.sample_reset_rows(self.settings.length + 1, len(states))
        if not self.settings.persistent:
            states.copy_(self.data.state[reset_rows[0]])
            replay_indices.copy_(reset_rows[0])
        perturbation = self.sample_perturbation(len(states))
        segments = [
            run_segment(partial(self._generate_segment, states, replay_indices, rows, hooks, perturbation))
            for rows in reset_rows[1:].split(self.settings.gradient_steps or self.settings.length)
        ]
        transitions, resets, probabilities = zip(*segments, strict=True)
        batch = TransitionBatch(*(torch.cat(parts).flatten(0, 1) for parts in zip(*transitions, strict=True)))
        episode_end = torch.cat([torch.cat(resets)[:-1].flatten(), torch.ones_like(resets[0][0])])
        start_indices = torch.arange(len(episode_end), device=episode_end.device)
        indices, valid_mask = get_n_step_indices(episode_end, start_indices, self.sac.n_step, stride=len(states))
        reward, discount = compute_n_step_return(batch.reward[indices], batch.discount[indices], valid_mask)
        n_step_batch = TransitionBatch(batch.state, batch.action, reward, discount, batch.next_state[indices[-1]])
        return batch.pack(), n_step_batch.pack(), torch.cat(probabilities).flatten(0, 1)
