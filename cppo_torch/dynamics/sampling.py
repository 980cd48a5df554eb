"""Sample one step of the dynamics model."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from cppo_torch.dynamics.ensemble import DynamicsPrediction, EnsembleDynamics, select_rows
from cppo_torch.nn.distributions import sample_gaussian


class ModelStep(NamedTuple):
    next_state: Tensor  # [..., batch, state]
    reward: Tensor  # [..., batch]
    outcome: Tensor  # [..., batch, state + 1]: the next state and the reward, before jumps and clipping


class ModelPerturbation(NamedTuple):
    """What makes each rollout's model differ from its member, at every step. None disables a part."""

    mixing_weights: Tensor | None = None  # [ensemble, batch, 1], of a sum of all members' means that is added
    drift: Tensor | None = None  # [batch, state], the offset of the next state's mean, in stds of the noise


NO_PERTURBATION = ModelPerturbation()


def sample_transition(
    dynamics: EnsembleDynamics,
    prediction: DynamicsPrediction,
    member_indices: Tensor | None = None,
    *,
    perturbation: ModelPerturbation = NO_PERTURBATION,
    noise: str = "widened",
    reward_noise: bool = True,
    reward_margin: float = 0.0,
    sample_outcome: Callable[[Tensor, Tensor], Tensor] = sample_gaussian,
) -> ModelStep:
    """Sample each row of `prediction` from one member's Gaussian, with `sample_outcome(mean, std)`.

    `member_indices` broadcasts to [..., batch]. By default row i uses member `i % ensemble_size` at every step, so a
    rollout's model error is correlated over time. `noise` and `reward_noise` are the settings of `RolloutConfig`.
    """
    if member_indices is None:
        member_indices = torch.arange(len(prediction.state), device=prediction.state.device) % len(prediction.mean)
    mean, std = prediction.select_members(member_indices)
    std = dynamics.get_noise_std(std, noise)
    if perturbation.mixing_weights is not None:
        mean = mean + (perturbation.mixing_weights * prediction.mean).sum(0)
    if perturbation.drift is not None:
        mean = torch.addcmul(mean, pad(perturbation.drift, (0, 1)), std.detach())
    outcome = sample_outcome(mean, std if reward_noise else pad(std[..., :-1], (0, 1)))
    clipped = dynamics.clip_outcome(add_jumps(dynamics, prediction, member_indices, outcome), reward_margin)
    return ModelStep(*clipped, outcome)


def add_jumps(
    dynamics: EnsembleDynamics, prediction: DynamicsPrediction, member_indices: Tensor, outcome: Tensor
) -> Tensor:
    """Return `outcome`, [..., batch, outcome], with each jump feature changed at its predicted probability."""
    if prediction.jumps is None:
        return outcome
    probability, mean, std = (select_rows(values, member_indices) for values in prediction.jumps)
    change = sample_gaussian(mean, std) * (torch.rand_like(mean) < probability)
    indices = dynamics.jump_indices
    return outcome.index_copy(-1, indices, prediction.state[:, indices] + change)
