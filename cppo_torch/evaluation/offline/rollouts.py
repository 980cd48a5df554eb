"""Complete episodes of policies in the fitted model, under the disturbances of logged episodes."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from cppo_torch.dynamics.ensemble import EnsembleDynamics
from cppo_torch.evaluation.offline.disturbances import Disturbances, apply_disturbances
from cppo_torch.evaluation.offline.returns import ReturnDefinition
from cppo_torch.replay.offline_buffer import OfflineBuffer

StepPolicy = Callable[[Tensor, Tensor], Tensor]  # normalized states and the rows being replayed, to normalized actions
MIN_SURVIVAL_PROBABILITY = 1e-4  # below this, an episode counts as terminated


class ModelEpisodes(NamedTuple):
    """Episodes without halting, which any adversary can reweight. Each field's first axes are [steps, episodes]."""

    state: Tensor
    action: Tensor
    survival_probability: Tensor  # the probability of no termination before this step
    discounted_reward: Tensor  # normalized; the first step after a termination includes all later steps

    def compute_returns(self, halt_probability: Tensor | None = None) -> Tensor:
        """Return the expected normalized returns [episodes] under `halt_probability`, [steps, episodes].

        A step that halts still receives its reward. The result is exact, because halting does not change the states.
        """
        rewards = self.discounted_reward
        if halt_probability is None:
            return rewards.sum(0)
        not_halted = (1 - halt_probability[:-1]).cumprod(0)
        returns = rewards[0] + (not_halted * rewards[1:]).sum(0)
        if (rewards >= 0).all():
            return returns
        halts_here = -not_halted.diff(dim=0, prepend=torch.ones_like(rewards[:1]))
        return returns + (halts_here * self.compute_failure_values()[1:]).sum(0)

    def compute_failure_values(self) -> Tensor:
        """Return the value of being in the failure state from each step on, [steps, episodes].

        It is 0, or the lowest partial sum of the remaining rewards if a reward function makes that negative. So no
        outcome of an episode is worse than the failure state.
        """
        sums = self.discounted_reward.cumsum(0)
        return (sums.flip(0).cummin(0).values.flip(0) - (sums - self.discounted_reward)).clamp(max=0)


@torch.no_grad()
def generate_episodes(
    policies: Sequence[StepPolicy],
    dynamics: EnsembleDynamics,
    data: OfflineBuffer,
    definition: ReturnDefinition,
    rows: Tensor,
    disturbances: Disturbances,
) -> list[ModelEpisodes]:
    """Return each policy's replay of the logged episodes `rows`, [horizon, episodes]. All run in one batch."""
    episode_count, policy_count = rows.shape[1], len(policies)
    # The batch is [episodes, policies], flattened, so each member's episodes stay contiguous.
    state = data.state[rows[0]].repeat_interleave(policy_count, 0)
    survival, steps = torch.ones(len(state), device=data.device), []
    for step, step_rows in enumerate(rows):
        policy_states = state.unflatten(0, (episode_count, policy_count)).unbind(1)
        actions = [policy(states, step_rows) for policy, states in zip(policies, policy_states, strict=True)]
        prediction = dynamics.predict_split_batch(state, torch.stack(actions, 1).flatten(0, 1))
        step_disturbances = Disturbances(*(part[step].repeat_interleave(policy_count, 0) for part in disturbances))
        next_state, reward = apply_disturbances(dynamics, prediction, step_disturbances)
        next_state = data.replay_exogenous(next_state, step_rows.repeat_interleave(policy_count))
        reward = data.compute_model_reward(state, prediction.action, next_state, reward)
        steps.append((state, prediction.action, reward, survival))
        if step % 20 == 0 and not survival.any():
            break
        survival = survival * (1 - dynamics.get_termination_probability(data, prediction, next_state))
        survival = survival * (survival > MIN_SURVIVAL_PROBABILITY)
        state = torch.where(survival[:, None] > 0, next_state, state)
    all_states, all_actions, rewards, survival = map(torch.stack, zip(*steps, strict=True))
    discounts = torch.tensor(definition.discounts, dtype=torch.float32, device=data.device)[:, None]
    absorbing_return = definition.rewards.sum_absorbing_rewards(discounts.flip(0).cumsum(0).flip(0))
    termination = -survival.diff(dim=0, prepend=survival[:1])
    discounted_reward = discounts[: len(steps)] * survival * rewards + absorbing_return[: len(steps)] * termination
    fields = all_states, all_actions, survival, discounted_reward
    return [ModelEpisodes(*(field[:, index::policy_count] for field in fields)) for index in range(policy_count)]
