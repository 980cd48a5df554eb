"""Policy networks. States are normalized, [batch, state]; actions are in [-1, 1] or one-hot, [batch, action].

The methods of SAC's losses also accept a leading run axis on every tensor.
"""

import math

import torch
from torch import Tensor, nn

from cppo_torch.nn.distributions import sample_squashed_gaussian
from cppo_torch.nn.ensemble_mlp import EnsembleMLP
from cppo_torch.nn.normalization import Normalizer

LOG_STD_RANGE = (-5, 2)


class Actor(nn.Module):
    """A tanh-squashed diagonal Gaussian policy."""

    outputs_per_action = 2

    def __init__(self, state_size: int, action_size: int, hidden_sizes: list[int], dtype: torch.dtype) -> None:
        super().__init__()
        self.action_size = action_size
        self.net = EnsembleMLP(1, [state_size, *hidden_sizes, self.outputs_per_action * action_size], "relu", dtype)

    def forward(self, state: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return a reparameterized action, and its log probability [batch]. `noise` is standard normal."""
        mean, log_std = self.net(state)[0].chunk(2, -1)
        return sample_squashed_gaussian(mean, log_std.clamp(*LOG_STD_RANGE), noise)

    def compute_action(self, state: Tensor, noise: Tensor | None = None) -> Tensor:
        """Return the action of `forward`, without the cost of its log probability."""
        mean, log_std = self.net(state)[0].chunk(2, -1)
        return torch.addcmul(
            mean, log_std.clamp(*LOG_STD_RANGE).exp(), torch.randn_like(mean) if noise is None else noise
        ).tanh()

    def sample_action(self, state: Tensor) -> Tensor:
        return self.compute_action(state)

    def get_deterministic_action(self, state: Tensor) -> Tensor:
        return self.net(state)[0, ..., : self.action_size].tanh()

    def get_mean_action(self, state: Tensor) -> Tensor:
        """Return the action that the cloning loss fits to the mean of the dataset's."""
        return self.get_deterministic_action(state)

    def compute_cloning_loss(self, state: Tensor, action: Tensor) -> Tensor:
        """Return `mean(e) + 0.05 mean(log std + (e + 0.001) / (2 std^2))`, where `e = (tanh(mean) - action)^2`.

        `e` is detached in the second term, which only fits the std to the error.
        """
        mean, log_std = self.net(state)[0].chunk(2, -1)
        error = (mean.tanh() - action).square()
        return error.mean() + 0.05 * (log_std + 0.5 * (error.detach() + 1e-3) * (-2 * log_std).exp()).mean()

    def get_target_entropy(self) -> float:
        return -float(self.action_size)

    def compute_capped_entropy(self, state: Tensor, residual_std: Tensor) -> Tensor:
        """Return the target entropy, with each action's share at most that of a Gaussian with `residual_std`."""
        return (residual_std.log() + 0.5 * math.log(math.tau * math.e)).clamp(max=-1.0).sum()


class RateLimitedActor(Actor):
    """Maps [-1, 1] to the actions within `max_action_change` of the previous one, which the state's history holds.

    Log probabilities and entropies are those before that map, so the target entropy is always attainable.
    """

    previous_scale: Tensor  # with `previous_offset`, from the state's features to the previous action, [action]
    previous_offset: Tensor
    max_change: Tensor

    def __init__(self, normalizer: Normalizer, hidden_sizes: list[int], dtype: torch.dtype) -> None:
        super().__init__(normalizer.state_size, normalizer.action_size, hidden_sizes, dtype)
        self.previous_slice = features = normalizer.previous_action_slice
        half_range = (normalizer.action_high - normalizer.action_low) / 2
        inverse = torch.where(half_range > 0, 1 / half_range, 0)
        center = normalizer.action_low + half_range
        self.register_buffer("previous_scale", (normalizer.std[features] * inverse).float())
        self.register_buffer("previous_offset", ((normalizer.mean[features] - center) * inverse).float())
        self.register_buffer("max_change", (normalizer.max_action_change / half_range).clamp(max=1e6).float())

    def get_interval(self, state: Tensor) -> tuple[Tensor, Tensor]:
        """Return the center and the half-width of the feasible actions, each [batch, action]."""
        scale, offset, max_change = (
            item[..., None, :] for item in (self.previous_scale, self.previous_offset, self.max_change)
        )
        previous = state[..., self.previous_slice] * scale + offset
        low, high = (previous - max_change).clamp(-1, 1), (previous + max_change).clamp(-1, 1)
        return (low + high) / 2, (high - low) / 2

    def forward(self, state: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        (center, half_width), (action, log_probability) = self.get_interval(state), super().forward(state, noise)
        return center + half_width * action, log_probability

    def compute_action(self, state: Tensor, noise: Tensor | None = None) -> Tensor:
        center, half_width = self.get_interval(state)
        return center + half_width * super().compute_action(state, noise)

    def get_deterministic_action(self, state: Tensor) -> Tensor:
        center, half_width = self.get_interval(state)
        return center + half_width * super().get_deterministic_action(state)

    def compute_cloning_loss(self, state: Tensor, action: Tensor) -> Tensor:
        center, half_width = self.get_interval(state)
        return super().compute_cloning_loss(state, ((action - center) / half_width.clamp(min=1e-6)).clamp(-1, 1))

    def compute_capped_entropy(self, state: Tensor, residual_std: Tensor) -> Tensor:
        return super().compute_capped_entropy(state, residual_std / self.max_change.clamp(max=1))


class DiscreteActor(Actor):
    """A softmax policy over one-hot actions."""

    outputs_per_action = 1

    def forward(self, state: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the action probabilities, and the negative entropy [batch].

        The critic is linear in the action, so its value for the probabilities is the exact expectation.
        """
        log_probabilities = self.net(state)[0].log_softmax(-1)
        probabilities = log_probabilities.exp()
        return probabilities, (probabilities * log_probabilities).sum(-1)

    def compute_action(self, state: Tensor, noise: Tensor | None = None) -> Tensor:
        return self.net(state)[0].softmax(-1)

    def sample_action(self, state: Tensor) -> Tensor:
        logits = self.net(state)[0]
        return encode_argmax(logits - torch.empty_like(logits).exponential_().log())  # Gumbel-max sampling

    def get_deterministic_action(self, state: Tensor) -> Tensor:
        return encode_argmax(self.net(state)[0])

    def get_mean_action(self, state: Tensor) -> Tensor:
        return self(state)[0]

    def compute_cloning_loss(self, state: Tensor, action: Tensor) -> Tensor:
        """Return the mean cross-entropy, with label smoothing."""
        return nn.functional.cross_entropy(self.net(state)[0], action, label_smoothing=0.02)

    def get_target_entropy(self) -> float:
        return 0.3 * float(torch.tensor(self.action_size).log())

    def compute_capped_entropy(self, state: Tensor, residual_std: Tensor) -> Tensor:
        """Return the target entropy, or this actor's mean entropy on `state` if that is lower."""
        return (-self(state)[1].mean()).clamp(max=self.get_target_entropy())


def encode_argmax(scores: Tensor) -> Tensor:
    """Return the one-hot encoding of the argmax over the last axis."""
    return torch.zeros_like(scores).scatter_(-1, scores.argmax(-1, keepdim=True), 1.0)


def build_actor(
    normalizer: Normalizer, hidden_sizes: list[int], dtype: torch.dtype = torch.float32, limit_change: bool = True
) -> Actor:
    if limit_change and normalizer.limits_action_change:
        return RateLimitedActor(normalizer, hidden_sizes, dtype)
    actor_class = DiscreteActor if normalizer.discrete else Actor
    return actor_class(normalizer.state_size, normalizer.action_size, hidden_sizes, dtype)
