"""The dataset as normalized tensors on the training device."""

import math
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from cppo_torch.config.training import DynamicsConfig, SACConfig
from cppo_torch.data.dataset import Dataset
from cppo_torch.data.functions import TransitionFunction
from cppo_torch.data.statistics import compute_episode_lengths
from cppo_torch.nn.normalization import Normalizer, RewardNormalizer
from cppo_torch.replay.batch import TransitionBatch
from cppo_torch.replay.known_functions import ObservationDecoder
from cppo_torch.replay.returns import (
    apply_termination,
    compute_n_step_return,
    compute_returns_to_go,
    get_n_step_indices,
)
from cppo_torch.replay.state_limits import StateLimits
from cppo_torch.tasks import find_task, termination

EARLY_STEP_COUNT = 30
MAX_EARLY_STEP_RATIO = (
    0.2  # the largest fraction of samples reserved for the first EARLY_STEP_COUNT steps of the episodes
)
RANKING_GAMMA = 0.99
NORMALIZATION_ROWS = 32_768  # at a time, since normalizing makes float64 copies


class OfflineBuffer:
    """`state`, `action`, `reward` and `next_state` in the networks' units, and the episode flags, each [rows, ...]."""

    def __init__(
        self,
        data: Dataset,
        device: torch.device,
        settings: DynamicsConfig,
        inherited: Mapping[str, Tensor] | None = None,
    ) -> None:
        """`inherited` is the state dict of a normalizer whose mapping to use."""

        def to_tensor(array: np.ndarray) -> Tensor:
            return torch.tensor(np.ascontiguousarray(array), device=device)

        def to_states(observations: np.ndarray) -> Tensor:
            chunks = np.split(observations, range(NORMALIZATION_ROWS, len(observations), NORMALIZATION_ROWS))
            return torch.cat([self.normalizer.normalize_observation(to_tensor(chunk)) for chunk in chunks])

        self.device = device
        self.termination_rule = find_task(data.spec.task).terminated if data.spec.task else None
        if self.termination_rule is None and not data.terminals.any():
            self.termination_rule = termination.never
        self.reward_function, self.termination_function = data.reward_function, data.termination_function
        self.decoder = ObservationDecoder.from_dataset(data) if data.function_keys else None
        self.can_terminate = self.termination_rule is not termination.never or bool(data.terminals.any())
        self.can_terminate |= self.termination_function is not None
        self.rewards = RewardNormalizer.from_dataset(data, self.can_terminate)
        self.normalizer = Normalizer(data.spec).to(device)
        self.normalizer.fit(to_tensor(data.observations))
        if settings.action_margin is not None:
            self.normalizer.narrow_action_range(to_tensor(data.actions), settings.action_margin)
        if inherited:
            self.normalizer.inherit_mapping(inherited)

        self.state = to_states(data.observations)
        self.action = self.normalizer.normalize_action(to_tensor(data.actions))
        self.reward = self.rewards.normalize(to_tensor(data.rewards))
        self.has_next_observation = to_tensor(data.has_next_observation)
        self.next_state = torch.where(self.has_next_observation[:, None], to_states(data.next_observations), self.state)
        self.state_min = torch.minimum(self.state.amin(0), self.next_state.amin(0))
        self.state_max = torch.maximum(self.state.amax(0), self.next_state.amax(0))
        self.action_std = self.action.std(0, correction=0)
        self.limits = StateLimits(data.spec, self.normalizer, self.reward) if data.spec.state_limits else None
        self.terminal = to_tensor(data.terminals)
        self.episode_end = to_tensor(data.terminals | data.truncations)
        self.episode_end[-1] = True

        episode_starts = data.episode_starts
        timesteps = np.arange(len(data)) - np.repeat(episode_starts, compute_episode_lengths(data))
        self.episode_starts = to_tensor(episode_starts)
        self.early_indices = to_tensor(np.flatnonzero(timesteps < EARLY_STEP_COUNT))
        max_weight = math.inf if settings.early_step_weight is None else settings.early_step_weight
        self.early_step_ratio = min(MAX_EARLY_STEP_RATIO, max_weight * len(self.early_indices) / len(data))

    def __len__(self) -> int:
        return len(self.reward)

    @property
    def has_unbounded_rewards(self) -> bool:
        """Whether a model step's reward can leave the dataset's range, and so be negative after normalization."""
        return self.reward_function is not None or self.limits is not None

    @cached_property
    def indices_by_return(self) -> Tensor:
        """The row indices in ascending order of return-to-go, discounted by `RANKING_GAMMA`."""
        reward, discount = self.compute_step_rewards(slice(None), self.reward.new_zeros(()), RANKING_GAMMA)
        bootstrap_value = float(self.reward.mean()) / (1 - RANKING_GAMMA)
        return compute_returns_to_go(reward, discount, self.episode_end, bootstrap_value).argsort(stable=True)

    def compute_step_rewards(
        self, indices: Tensor | slice, halt_probability: Tensor, gamma: float
    ) -> tuple[Tensor, Tensor]:
        """Return the reward, less any penalty, and the discount of the rows `indices`; see `apply_termination`."""
        terminal, absorbing_value = self.terminal[indices].float(), self.rewards.compute_absorbing_value(gamma)
        reward = self.reward[indices]
        if self.limits is not None:
            reward = reward - self.limits.compute_penalty(self.next_state[indices])
        return apply_termination(reward, halt_probability, terminal, gamma, absorbing_value)

    def sample_indices(self, *shape: int, return_bias: float = 0) -> Tensor:
        """Return random row indices. The first steps of episodes are oversampled, since every episode visits them.

        In the other samples, a row's weight is `exp(return_bias * rank)`, with its rank by return scaled to [0, 1].
        """
        indices = torch.randint(len(self), shape, device=self.device)
        if return_bias:
            uniform = torch.rand(shape, device=self.device, dtype=torch.float64)
            rank = (uniform * math.expm1(return_bias)).log1p() / return_bias
            indices = self.indices_by_return[(rank * len(self)).long().clamp(max=len(self) - 1)]
        return self._insert_early_steps(indices, self.early_indices)

    def sample_masked_indices(self, episode_mask: Tensor, *shape: int) -> Tensor:
        """Like `sample_indices`, within `episode_mask`, [rows], which is true for whole episodes."""
        candidates = episode_mask.nonzero()[:, 0]
        indices = candidates[torch.randint(len(candidates), shape, device=self.device)]
        return self._insert_early_steps(indices, self.early_indices[episode_mask[self.early_indices]])

    def _insert_early_steps(self, indices: Tensor, early_indices: Tensor) -> Tensor:
        early_indices = early_indices[torch.randint_like(indices, len(early_indices))]
        return torch.where(
            torch.rand(indices.shape, device=self.device) < self.early_step_ratio, early_indices, indices
        )

    @torch.no_grad()
    def sample_batches(
        self, batch_count: int, batch_size: int, sac: SACConfig, get_halt_probability: Callable[[Tensor], Tensor]
    ) -> Tensor:
        """Return n-step transitions, [batch_count, batch_size, packed]. `get_halt_probability` takes row indices."""
        start_indices = self.sample_indices(batch_count * batch_size)
        indices, valid_mask = get_n_step_indices(self.episode_end, start_indices, sac.n_step)
        reward, discount = self.compute_step_rewards(indices, get_halt_probability(indices), sac.discount)
        reward, discount = compute_n_step_return(reward, discount, valid_mask)
        state, action, next_state = self.state[indices[0]], self.action[indices[0]], self.next_state[indices[-1]]
        return (
            TransitionBatch(state, action, reward, discount, next_state).pack().unflatten(0, (batch_count, batch_size))
        )

    def compute_range_excess(self, state: Tensor, margin: float = 0.0) -> Tensor:
        """Return the largest distance of a feature of `state` from its dataset range, in stds, [batch].

        Each range is first widened on both sides by the fraction `margin` of its width.
        """
        excess = torch.maximum(state - self.state_max, self.state_min - state)
        if margin:
            excess = excess - margin * (self.state_max - self.state_min)
        return excess.amax(-1).clamp(min=0)

    def is_terminal(self, next_state: Tensor) -> Tensor:
        """Apply the task's termination rule to normalized states, [batch, state]."""
        assert self.termination_rule is not None
        return self.termination_rule(self.normalizer.denormalize_state(next_state))

    def compute_model_reward(self, state: Tensor, action: Tensor, next_state: Tensor, predicted: Tensor) -> Tensor:
        """Return the normalized value of the reward function, [batch], or `predicted` if there is no such function.

        Where the function is not finite, the reward is that of the failure state.
        """
        if self.reward_function is None:
            return predicted
        rewards = self.call_function(self.reward_function, "the reward function", state, action, next_state)
        return self.rewards.normalize(rewards).nan_to_num(0.0, 0.0, 0.0)

    def call_function(
        self, function: TransitionFunction, label: str, state: Tensor, action: Tensor, next_state: Tensor
    ) -> Tensor:
        """Return the user's `function` of normalized transitions, as float64 [batch]."""
        assert self.decoder is not None
        normalizer = self.normalizer
        actions = normalizer.denormalize_action(action).reshape(len(action), -1)
        tensors = normalizer.denormalize_state(state), actions, normalizer.denormalize_state(next_state)
        values = self.decoder.call_function(function, label, *(tensor.detach().cpu().numpy() for tensor in tensors))
        return torch.from_numpy(values).to(self.device)

    def replay_exogenous(self, next_state: Tensor, indices: Tensor | None) -> Tensor:
        """Return `next_state`, [batch, state], with the exogenous features that followed the rows `indices`.

        An index beyond the last row continues from the first.
        """
        if indices is None or not self.normalizer.has_exogenous_columns:
            return next_state
        return torch.where(self.normalizer.is_exogenous, self.next_state[indices % len(self)], next_state)
