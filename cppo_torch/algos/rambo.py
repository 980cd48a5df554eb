"""RAMBO (Rigter et al., 2022): continue to train the model, to maximize its likelihood and minimize the value."""

import torch
from torch import Tensor

from cppo_torch.algos import RAMBO
from cppo_torch.algos.base import Method, TrainingComponents
from cppo_torch.dynamics.sampling import sample_transition
from cppo_torch.nn.distributions import compute_log_density
from cppo_torch.nn.optimizers import Adam
from cppo_torch.replay.batch import TransitionBatch


class RAMBOMethod(Method):
    def __init__(self, parts: TrainingComponents, settings: RAMBO) -> None:
        super().__init__(parts, settings)
        self.optimizer = Adam(parts.dynamics.net.flat_parameters, settings.rate)

    def compute_adversarial_loss(self, state: Tensor, action: Tensor) -> Tensor:
        """Return `mean(advantage * log p(s', r | s, a))`, whose gradient in the model estimates that of the value."""
        data, dynamics, agent = self.parts.data, self.parts.dynamics, self.parts.agent
        gamma = agent.settings.discount
        prediction = dynamics.predict_transition(state, action)
        with torch.no_grad():
            member_indices = torch.randint(dynamics.net.ensemble_size, (len(state),), device=state.device)
            next_state, reward, outcome = sample_transition(dynamics, prediction, member_indices)
            reward = data.compute_model_reward(state, action, next_state, reward)
            termination = dynamics.get_termination_probability(data, prediction, next_state)
            absorbing_value = reward.new_full((), data.rewards.compute_absorbing_value(gamma))
            next_value = torch.lerp(agent.compute_state_value(next_state), absorbing_value, termination)
            advantage = reward + gamma * next_value - agent.target_critic(state, action).amin(0)
            advantage = (advantage - advantage.mean()) / (advantage.std() + 1e-6)
        return (advantage * compute_log_density(prediction.mean, prediction.std + 1e-8, outcome).logsumexp(0)).mean()

    def update_model(self, visited: TransitionBatch) -> None:
        data, dynamics = self.parts.data, self.parts.dynamics
        shape = self.settings.model_steps, self.settings.batch
        model_batches = torch.randint(len(visited.state), shape, device=data.device)
        for model_indices, offline_indices in zip(model_batches, data.sample_indices(*shape), strict=True):
            # The paper's weight assumes that the likelihood is summed over the members.
            loss = dynamics.net.ensemble_size * dynamics.compute_loss(data, offline_indices, beta=0.0)
            if self.settings.weight:
                state, action = visited.state[model_indices], visited.action[model_indices]
                loss = loss + self.settings.weight * self.compute_adversarial_loss(state, action)
            self.optimizer.minimize_loss(dynamics.net.flat_parameters, loss)
