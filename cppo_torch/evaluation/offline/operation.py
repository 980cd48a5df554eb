"""How a policy operates the system, beside the log: actuator travel, and trajectories in the user's units."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from cppo_torch.data.spec import Spec
from cppo_torch.evaluation.offline.rollouts import ModelEpisodes
from cppo_torch.nn.normalization import Normalizer
from cppo_torch.replay.offline_buffer import OfflineBuffer


class Travel(NamedTuple):
    """An action's mean absolute change in a step, or for a categorical one the fraction of steps that change it."""

    name: str
    is_categorical: bool
    logged: float
    predicted: float


def denormalize_actions(normalizer: Normalizer, actions: Tensor) -> Tensor:
    """Map [..., action_size] to [..., action columns]. A discrete action is one column."""
    values = normalizer.denormalize_action(actions).double()
    return values[..., None] if normalizer.discrete else values


def compute_travel(spec: Spec, data: OfflineBuffer, episodes: ModelEpisodes) -> list[Travel]:
    """Return each action's travel, or nothing if the logged or the model episodes all have a single step."""
    is_categorical = [bool(spec.choices or spec.get_action_categories(name)) for name in spec.action_names]

    def average_changes(actions: Tensor, weights: Tensor) -> list[float]:
        changes = denormalize_actions(data.normalizer, actions).diff(dim=0).abs()
        changes = torch.where(torch.tensor(is_categorical, device=data.device), changes.sign(), changes)
        return ((changes * weights[..., None]).sum((0, 1)) / weights.sum()).tolist()

    logged_weights, predicted_weights = ~data.episode_end[:-1, None], episodes.survival_probability[1:]
    if not (logged_weights.any() and predicted_weights.any()):
        return []
    logged = average_changes(data.action[:, None], logged_weights)
    predicted = average_changes(episodes.action, predicted_weights)
    return [Travel(*fields) for fields in zip(spec.action_names, is_categorical, logged, predicted, strict=True)]


def build_trajectory(spec: Spec, normalizer: Normalizer, state: Tensor, action: Tensor) -> np.ndarray:
    """Return the current observations followed by the actions, [steps, columns], of normalized steps."""
    observations = normalizer.denormalize_state(state)[:, : spec.sizes[0]]
    return torch.cat([observations, denormalize_actions(normalizer, action)], -1).cpu().numpy()
