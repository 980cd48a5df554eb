"""The logit of the adversary's magnitude, as a function of the state and the action."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from cppo_torch.algos import CPPO
from cppo_torch.nn.ensemble_mlp import EnsembleMLP
from cppo_torch.nn.normalization import Normalizer
from cppo_torch.nn.optimizers import Adam

BASE_LR, BASE_WEIGHT_DECAY = 1e-3, 0.3
BASE_LR_BOUND = 2.0  # above this bound, the lr grows in proportion, so that f crosses its range in equally many steps
REFERENCE_INPUT_SIZE, MIN_BOUND_RATIO = 8, 0.2
MIN_SIZE_RATIO, MAX_SIZE_RATIO = 0.44, 2.0  # below the minimum, a policy leaves the logged gait of a robot and falls


def compute_bound_ratio(input_size: int, error_ratio: float) -> float:
    """Return the factor of `adapt_max_logit`.

    With many inputs, f separates any rollouts from a finite dataset. With a nearly exact model, whose `error_ratio` is
    below 1, it would drive the policy off a well-known equilibrium.
    """
    size_ratio = min(max((REFERENCE_INPUT_SIZE / input_size) ** 1.5, MIN_SIZE_RATIO), MAX_SIZE_RATIO)
    return max(size_ratio * error_ratio, MIN_BOUND_RATIO)


class LogitInputs(NamedTuple):
    prior: Tensor  # [batch], the part of the logit that is not learned
    state: Tensor  # [batch, state]
    action: Tensor  # [batch, action]


class AdversaryLogit(nn.Module):
    """`prior + f(state, action)`, where the network f starts at 0 and lies within +-`max_logit`."""

    noise_std: Tensor  # of each input in training

    def __init__(self, normalizer: Normalizer, error_ratio: float, settings: CPPO) -> None:
        super().__init__()
        self.settings, self.has_network = settings, settings.width > 0
        input_size = normalizer.state_size + normalizer.action_size
        noise_std = torch.full((input_size,), settings.input_noise)
        if normalizer.discrete:  # noise would confuse one-hot actions, of which the dataset has many rows each
            noise_std[normalizer.state_size :] = 0
        self.register_buffer("noise_std", noise_std, persistent=False)
        ratio = compute_bound_ratio(input_size, error_ratio) if settings.adapt_max_logit else 1.0
        self.max_logit = settings.max_logit and settings.max_logit * ratio
        if self.has_network:
            self.net = EnsembleMLP(1, [input_size, settings.width, settings.width, 1], "relu")
            self.net.get_output_layer()[0].zero_()
            lr_ratio = max((self.max_logit or 0) / BASE_LR_BOUND, 1)
            self.optimizer = Adam(
                self.net.flat_parameters, BASE_LR * lr_ratio, BASE_WEIGHT_DECAY / lr_ratio, beta2=0.99
            )

    def forward(self, inputs: LogitInputs, add_noise: bool = False) -> Tensor:
        """Return the logit, [batch]. Training sets `add_noise`, so that f cannot single out the dataset's rows."""
        if not self.has_network:
            return inputs.prior
        features = torch.cat([inputs.state, inputs.action], -1)
        if add_noise:
            features = torch.addcmul(features, torch.randn_like(features), self.noise_std)
        output = self.net(features)[0, :, 0]
        if self.max_logit is not None:  # unlike tanh, this keeps a usable gradient near the bound
            output = output * (1 + (output / self.max_logit).square()).rsqrt()
        return inputs.prior + output

    def minimize_loss(self, loss: Tensor) -> None:
        self.optimizer.minimize_loss(self.net.flat_parameters, loss)
