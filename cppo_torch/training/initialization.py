"""What a run takes from elsewhere, with `dynamics=` or `init_from=`. It is copied into the run's directory."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cppo_torch.agent.sac import SACAgent
from cppo_torch.config.training import TrainConfig
from cppo_torch.config.validation import validate_config
from cppo_torch.data.dataset import Dataset
from cppo_torch.dynamics.model import DynamicsModel
from cppo_torch.errors import InputError
from cppo_torch.nn.normalization import MAPPING_BUFFERS, RewardNormalizer
from cppo_torch.storage import json_files, tensor_files
from cppo_torch.storage.datasets import deserialize_spec
from cppo_torch.storage.run_directory import RunDirectory
from cppo_torch.tasks import find_task
from cppo_torch.training.checkpoint import read_latest_checkpoint

SAC_SIZE_KEYS = ("hidden_size", "num_layers", "num_critics")
MODEL_SIZE_KEYS = ("ensemble_size", "hidden_size", "num_layers", "shortcut", "structured")


@dataclass
class Initialization:
    """The content of `initial.safetensors`; empty for a run that starts from nothing. `normalizer.*` is inherited."""

    tensors: dict[str, Tensor] = field(default_factory=dict)
    header: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def read(cls, directory: RunDirectory, settings: TrainConfig) -> Initialization:
        return cls(*tensor_files.load(directory.initial)) if settings.dynamics or settings.init_from else cls()

    def write(self, directory: RunDirectory) -> None:
        if self.tensors:
            tensor_files.save(directory.initial, self.tensors, self.header)

    def add_dynamics(self, model: DynamicsModel, data: Dataset, settings: TrainConfig) -> Dataset:
        """Take `model` unchanged, with its `model.*` settings. Return `data`, with bounds that suit the model."""
        model.spec.require_same_inputs(data.spec, model.name, data.name, "set_points", "exogenous")
        has_rule = data.termination_function or (data.spec.task and find_task(data.spec.task).terminated)
        if data.terminals.any() and not (has_rule or model.header["learns_termination"]):
            raise InputError(f"{data.name} has terminations, and {model.name} has not learned any; fit a new model")
        inherit_settings(settings.model, model.settings, "model", tuple(vars(model.settings)), model.name)
        self.tensors |= model.tensors
        self.header["dynamics"] = dict(model.header)
        return self._adapt_dataset(data, model.name)

    def add_run(self, path: str, algorithm_name: str, data: Dataset, settings: TrainConfig) -> Dataset:
        """Take the networks of the run in `path`, with their sizes. Return `data`, with bounds that suit them."""
        directory = RunDirectory(Path(path).expanduser()).require_run()
        tensors, header = read_latest_checkpoint(directory) or ({}, {})
        if "hidden" not in header:
            raise InputError(f"init_from={path} has no checkpoint with a policy")
        deserialize_spec(header["spec"]).require_same_inputs(data.spec, path, data.name, "max_action_change")
        record = json_files.read_json(directory.record)
        source = validate_config(TrainConfig, record["settings"])
        if record["algo"]["name"] == algorithm_name:
            method_tensors = tensor_files.select_prefix(tensors, "learner.method")
            self.tensors |= {f"initial.method.{name}": value for name, value in method_tensors.items()}
        inherit_settings(settings.sac, source.sac, "sac", SAC_SIZE_KEYS, path)
        for name, value in tensor_files.select_prefix(tensors, "policy.normalizer").items():
            if not self.tensors.setdefault(f"normalizer.{name}", value).equal(value) and name in MAPPING_BUFFERS:
                raise InputError(
                    f"init_from={path} and dynamics={settings.dynamics} were normalized for different data"
                )
        self.tensors["initial.actor"] = tensors["policy.actor.net.flat_parameters"]
        if (parameters := tensors["fit.weight_snapshots"][1]).any():  # otherwise the run learned no model or values
            if not settings.dynamics:
                inherit_settings(settings.model, source.model, "model", MODEL_SIZE_KEYS, path)
                self.tensors["initial.dynamics"] = parameters.clone()
            if "reward_scale" in header:  # formats 1 to 3 do not store it
                self.header["reward_scale"] = header["reward_scale"]
                self.tensors["initial.critic"] = tensors["learner.agent.target_critic.net.flat_parameters"]
                self.tensors["initial.log_temperature"] = tensors["learner.agent.log_temperature"]
        settings.model.cache = False  # the cache's key does not cover the initial parameters or the normalization
        return self._adapt_dataset(data, path)

    @torch.no_grad()
    def load_method(self, method: nn.Module) -> None:
        """Set the parameters, such as an adversary's, that `init_from` provides. Buffers can depend on the data."""
        for name, parameter in method.named_parameters():
            if (value := self.tensors.get(f"initial.method.{name}")) is not None and value.shape == parameter.shape:
                parameter.copy_(value)

    @torch.no_grad()
    def load_agent(self, agent: SACAgent, rewards: RewardNormalizer) -> None:
        """Set the networks that `init_from` provides. Values are converted to the reward scale `rewards`."""
        if "initial.actor" in self.tensors:
            for actor in (agent.actor, agent.averaged_actor):
                actor.net.flat_parameters.copy_(self.tensors["initial.actor"])
        if "initial.critic" in self.tensors:
            scale, offset = rewards.get_conversion(RewardNormalizer(**self.header["reward_scale"]))
            agent.log_temperature.copy_(self.tensors["initial.log_temperature"] + math.log(scale))
            for critic in (agent.critic, agent.target_critic):
                critic.net.flat_parameters.copy_(self.tensors["initial.critic"])
                weight, bias = critic.net.get_output_layer()
                weight.mul_(scale)
                bias.mul_(scale).add_(offset / (1 - agent.settings.discount))

    def _adapt_dataset(self, data: Dataset, source_name: str) -> Dataset:
        """Check that the inherited normalizer can represent `data`. Widen action bounds that came from its range."""
        spec, size = data.spec, data.spec.sizes[0]
        is_ignored = (self.tensors["normalizer.std"][:size].numpy() == 0) & (np.ptp(data.observations[:, :size], 0) > 0)
        if is_ignored.any():
            name = spec.observation_names[int(is_ignored.argmax())]
            raise InputError(f"{name} varies in {data.name}, but was constant for {source_name}, which ignores it")
        bounds: dict[str, Any] = {}
        for key, widen in (("action_low", np.minimum), ("action_high", np.maximum)):
            inherited = self.tensors[f"normalizer.{key}"].numpy()
            bounds[key] = tuple(widen(getattr(spec, key), inherited).tolist())
            if bounds[key] != getattr(spec, key) and (spec.task or key in data.load_options):
                raise InputError(
                    f"{key}={getattr(spec, key)} excludes actions of {source_name}, which reach {inherited.tolist()}"
                )
        return replace(data, spec=replace(spec, **bounds))


def inherit_settings(config: Any, source: Any, group: str, keys: tuple[str, ...], source_name: str) -> None:
    """Copy `keys` from `source` to `config`. A value in `config` that is neither the default nor equal is an error."""
    for key in keys:
        value, inherited = getattr(config, key), getattr(source, key)
        if key != "cache" and value not in (inherited, getattr(type(config)(), key)):
            raise InputError(f"{group}.{key}={value} does not apply: {source_name} has {group}.{key}={inherited}")
        setattr(config, key, inherited)
