"""Fitted Q evaluation (Le et al., 2019): a value estimate with no dynamics model and no pessimism."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from cppo_torch.evaluation.offline.returns import ReturnDefinition
from cppo_torch.nn.critics import Critic
from cppo_torch.nn.optimizers import Adam
from cppo_torch.replay.offline_buffer import OfflineBuffer

HIDDEN_SIZES = [128, 128]
BATCH_SIZE = 256
LR = 1e-3
CHUNK_SIZE = 8192


def run_fitted_q_evaluation(
    policy: Callable[[Tensor], Tensor], data: OfflineBuffer, definition: ReturnDefinition, steps: int
) -> float:
    """Return the mean normalized value of the start states. Iteration k fits `Q_k = r + gamma * Q_(k-1)(s', pi(s'))`.

    The network predicts Q divided by its sum of discounts, so the targets have the scale of one reward for every k.
    """
    with torch.no_grad():
        next_actions = torch.cat([policy(states) for states in data.next_state.split(CHUNK_SIZE)])
    critic = Critic(data.normalizer, 1, HIDDEN_SIZES, torch.float32).to(data.device)
    output_weight, output_bias = critic.net.get_output_layer()
    output_weight.zero_()
    output_bias.fill_(data.reward.mean())
    target_critic, parameters = copy.deepcopy(critic).requires_grad_(False), critic.net.flat_parameters
    optimizer = Adam(parameters, LR)
    absorbing_reward = definition.rewards.sum_absorbing_rewards(1.0)
    max_reward, discount_sum = max(float(data.reward.max()), absorbing_reward), 0.0
    for step_count in np.diff(np.linspace(0, max(steps, definition.horizon), definition.horizon + 1).astype(int)):
        indices, discount_sum = data.sample_indices(step_count * BATCH_SIZE), 1 + definition.gamma * discount_sum
        target_critic.net.flat_parameters.copy_(parameters.detach())
        next_value = target_critic(data.next_state[indices], next_actions[indices])[0].clamp(0, max_reward)
        next_value = torch.where(data.terminal[indices], absorbing_reward, next_value)
        targets = next_value.lerp(data.reward[indices], 1 / discount_sum)
        for batch, target in zip(indices.split(BATCH_SIZE), targets.split(BATCH_SIZE), strict=True):
            loss = (critic(data.state[batch], data.action[batch])[0] - target).square().mean()
            optimizer.minimize_loss(parameters, loss)
    with torch.no_grad():
        start_states = data.state[data.episode_starts]
        return discount_sum * float(critic(start_states, policy(start_states)).clamp(0, max_reward).mean())
