"""A trained policy: observations to actions, both in the dataset's units."""

from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from cppo_torch.data.dataset import Spec
from cppo_torch.errors import InputError
from cppo_torch.nn.actors import Actor, build_actor
from cppo_torch.nn.normalization import Normalizer, RewardNormalizer
from cppo_torch.storage import tensor_files
from cppo_torch.storage.datasets import deserialize_spec, serialize_spec
from cppo_torch.storage.run_directory import RunDirectory


class PolicyNetwork(nn.Module):
    """Maps [batch, observation] to [batch, action]: normalization, the deterministic float32 actor, denormalization."""

    def __init__(self, spec: Spec, hidden_sizes: list[int]) -> None:
        super().__init__()
        self.normalizer = Normalizer(spec)
        with torch.random.fork_rng(devices=[]):  # initialization must not advance the caller's RNG
            self.actor = build_actor(self.normalizer, hidden_sizes)
        self.requires_grad_(False)

    def forward(self, observations: Tensor) -> Tensor:
        state = self.normalizer.normalize_observation(observations)
        actions = self.normalizer.denormalize_action(self.actor.get_deterministic_action(state))
        if self.normalizer.limits_action_change:  # the actor's own limit has float32 rounding errors
            return self.normalizer.limit_action_change(actions, observations)
        return actions


class Policy:
    """Call it with one observation or a batch. Columns are in the order of `spec.observation_names`."""

    def __init__(self, spec: Spec, hidden_sizes: list[int]) -> None:
        self.spec, self.hidden_sizes = spec, hidden_sizes
        self.network = PolicyNetwork(spec, hidden_sizes)

    def __call__(self, observations: ArrayLike) -> np.ndarray:
        rows, observation_size = np.array(observations, dtype=np.float64, order="C"), len(self.spec.observation_names)
        if rows.shape[-1:] != (observation_size,):
            raise InputError(
                f"the policy takes rows of {observation_size} observations, and got an array of shape {rows.shape}"
            )
        batch = rows.reshape(-1, observation_size)
        if not np.isfinite(batch).all():
            row, column = np.argwhere(~np.isfinite(batch))[0]
            raise InputError(f"observation {self.spec.observation_names[column]} is {batch[row, column]} in row {row}")
        with torch.inference_mode():
            actions = self.network(torch.from_numpy(batch)).numpy()
        return actions.reshape(rows.shape[:-1] + actions.shape[1:])[()]

    def copy_parameters(self, normalizer: Normalizer, actor: Actor) -> Policy:
        self.network.normalizer.load_state_dict(normalizer.state_dict())
        self.network.actor.load_state_dict(actor.state_dict())
        return self

    def serialize(self, rewards: RewardNormalizer) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Return the tensors and the header of a policy file, which also records the run's reward scale."""
        scale = {
            "failure_reward": rewards.failure_reward,
            "unit": rewards.unit,
            "absorbing_reward": rewards.absorbing_reward,
        }
        header = {"spec": serialize_spec(self.spec), "hidden": self.hidden_sizes, "reward_scale": scale}
        return self.network.state_dict(prefix="policy."), header


def load_policy(path: str | PathLike[str]) -> Policy:
    """Load the policy of a policy file, a checkpoint or a run directory (its newest checkpoint, if unfinished)."""
    file = Path(path).expanduser()
    if not file.is_file():
        directory = RunDirectory(file)
        file = next(filter(Path.is_file, [directory.policy, *reversed(directory.checkpoints())]), file)
    if not file.is_file():
        raise InputError(f"{path} holds no policy and no checkpoint")
    tensors, header = tensor_files.load(file)
    if "hidden" not in header:
        raise InputError(f"{file} holds no policy: it was saved before policy learning began")
    policy = Policy(deserialize_spec(header["spec"]), header["hidden"])
    policy.network.load_state_dict(tensor_files.select_prefix(tensors, "policy"))
    return policy
