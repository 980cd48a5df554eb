"""The public dynamics model, in the user's units: `fit_dynamics`, `load_dynamics` and `DynamicsModel`."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from cppo_torch.common.atomic_write import require_new_path
from cppo_torch.config.training import DynamicsConfig, TrainConfig
from cppo_torch.config.validation import validate_config, validate_value
from cppo_torch.data.dataset import Dataset
from cppo_torch.data.functions import TransitionFunction
from cppo_torch.dynamics.cache import finish_fit
from cppo_torch.dynamics.coverage import is_covered
from cppo_torch.dynamics.ensemble import EnsembleDynamics
from cppo_torch.dynamics.sampling import sample_transition
from cppo_torch.dynamics.serialization import serialize_fit
from cppo_torch.dynamics.simulation_inputs import build_first_row, resolve_actions, resolve_exogenous
from cppo_torch.dynamics.structure import TargetStructure
from cppo_torch.dynamics.trainer import DynamicsTrainer, check_row_count
from cppo_torch.dynamics.trajectory import Trajectory
from cppo_torch.errors import InputError
from cppo_torch.loading.preprocessing.functions import resolve_function
from cppo_torch.nn.device import DeviceContext
from cppo_torch.nn.normalization import Normalizer, RewardNormalizer
from cppo_torch.policies.loader import PolicySource
from cppo_torch.replay.known_functions import ObservationDecoder
from cppo_torch.storage import tensor_files
from cppo_torch.storage.datasets import compute_data_hash, deserialize_spec
from cppo_torch.storage.run_directory import RunDirectory
from cppo_torch.tasks import find_task

FIT_KEYS = ("model", "seed", "device", "threads", "precision", "compile", "progress")
CPU_CONTEXT = DeviceContext(torch.device("cpu"), torch.float32)


class DynamicsModel:
    """A fitted ensemble, from `fit_dynamics` or `load_dynamics`. `spec` describes its columns."""

    def __init__(
        self,
        name: str,
        tensors: Mapping[str, Tensor],
        header: Mapping[str, Any],
        reward_function: TransitionFunction | None = None,
        termination_function: TransitionFunction | None = None,
    ) -> None:
        self.name, self.tensors, self.header = name, tensors, header
        self.reward_function, self.termination_function = reward_function, termination_function
        self.spec = spec = deserialize_spec(header["spec"])
        self.settings = validate_config(DynamicsConfig, header["model"], "model.")
        self._rewards = RewardNormalizer(**header["reward_scale"])
        self._decoder = ObservationDecoder(spec, tensors["centers"].numpy(), tensors["is_whole"].numpy())
        self._termination_rule = find_task(spec.task).terminated if spec.task else None
        self._normalizer = Normalizer(spec)
        self._normalizer.load_state_dict(tensor_files.select_prefix(tensors, "normalizer"))
        structure = TargetStructure(**tensor_files.select_prefix(tensors, "structure"))
        with CPU_CONTEXT.activate():
            self._ensemble = EnsembleDynamics(
                self._normalizer, structure, header["learns_termination"], self.settings, torch.float32
            )
        self._ensemble.load_state_dict(tensor_files.select_prefix(tensors, "dynamics"))

    def save(self, file: str | PathLike[str]) -> None:
        """Write a new file for `load_dynamics`. The reward and termination functions are not stored."""
        require_new_path(path := Path(file).expanduser())
        tensor_files.save(path, self.tensors, self.header)

    def simulate(
        self,
        observation: ArrayLike | Mapping[str, Any],
        actions: ArrayLike | PolicySource,
        steps: int | None = None,
        *,
        samples: int = 100,
        seed: int = 0,
        initial_action: ArrayLike | None = None,
        exogenous: Mapping[str, ArrayLike] | None = None,
    ) -> Trajectory:
        """Sample trajectories from `observation`: an array, a dict by column name, or a row with its history.

        `actions` is [steps, action_size]. With `steps`, it may be one action to hold, or a policy as in `evaluate`.
        `initial_action` is as in `History`. `exogenous` has the values of such columns after each step, by name;
        the others keep their first value.
        """
        spec, samples = self.spec, validate_value("samples", samples, int, ge=1)
        seed = validate_value("seed", seed, int, ge=0)
        get_actions, step_count = resolve_actions(spec, actions, steps, seed)
        rows = np.tile(build_first_row(spec, observation, initial_action), (samples, 1))
        exogenous_values = resolve_exogenous(spec, exogenous or {}, rows[0], step_count)
        size, terminated, records = spec.sizes[0], np.zeros(samples, bool), []
        observations = [rows[:, :size]]
        with CPU_CONTEXT.activate(), torch.no_grad():
            torch.default_generator.manual_seed(seed)
            for step in range(step_count):
                requested = get_actions(rows, step)
                applied = requested.clip(spec.action_low, spec.action_high)
                known_values = {index: values[step] for index, values in exogenous_values.items()}
                following, rewards, terminates, is_familiar = self._sample_step(rows, applied, known_values)
                low, high = self.tensors["action_min"].numpy(), self.tensors["action_max"].numpy()
                covered = is_familiar & ((requested >= low) & (requested <= high)).all(-1)
                observations.append(np.where(terminated[:, None], observations[-1], following))
                records.append(
                    (applied, np.where(terminated, 0, rewards), covered | terminated, terminated | terminates)
                )
                terminated = records[-1][-1]
                rows = np.hstack([observations[-1], applied, rows])[:, : rows.shape[1]]
        return Trajectory(spec, *(np.stack(values, 1) for values in (observations, *zip(*records, strict=True))))

    def _sample_step(
        self, rows: np.ndarray, actions: np.ndarray, known_values: Mapping[int, float]
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """Return the next observations, the rewards, the terminations, and whether the data covers each input."""
        normalizer, inputs = self._normalizer, torch.from_numpy(rows)
        state, action = normalizer.normalize_observation(inputs), normalizer.normalize_action(torch.from_numpy(actions))
        prediction = self._ensemble.predict_transition(state, action)
        step = sample_transition(self._ensemble, prediction)
        following = self._decoder.wrap(normalizer.denormalize_state(step.next_state).numpy())
        for index, value in known_values.items():
            following[:, index] = value
        transition = rows, actions, following
        rewards = self._rewards.failure_reward + self._rewards.unit * step.reward.double().numpy()
        if self.reward_function is not None:
            rewards = self._decoder.call_function(self.reward_function, "the reward function", *transition)
        if self.termination_function is not None:
            label = "the termination function"
            terminates = self._decoder.call_function(self.termination_function, label, *transition) != 0
        elif self._termination_rule is not None:
            terminates = self._termination_rule(following)
        else:
            terminates = (torch.rand(len(rows)) < prediction.termination_probability).numpy()
        is_familiar = is_covered(normalizer, inputs, prediction.novelty, self.tensors["novelty_threshold"])
        return following, rewards, terminates, is_familiar.numpy()


def fit_dynamics(data: Dataset, **settings: Any) -> DynamicsModel:
    """Fit the model that `train` would fit to `data`.

    Keywords are these of `train`: `model`, `seed`, `device`, `threads`, `precision`, `compile` and `progress`.
    """
    if not isinstance(data, Dataset):
        raise InputError(f"data must be a Dataset, as from load_dataset(path), not {type(data).__name__}")
    if unknown := sorted(settings.keys() - set(FIT_KEYS)):
        raise InputError(f"unknown setting {unknown[0]}; the settings of fit_dynamics are {', '.join(FIT_KEYS)}")
    config, data_hash = validate_config(TrainConfig, settings), compute_data_hash(data)
    check_row_count(data)
    context = DeviceContext.from_config(config)
    with context.activate():
        fit = DynamicsTrainer(data, config.model, context, config.seed)
        for _ in finish_fit(fit, data_hash, config.progress):
            pass
        tensors, header = serialize_fit(fit, data, data_hash)
    return DynamicsModel(f"the model of {data.name}", tensors, header, data.reward_function, data.termination_function)


def load_dynamics(path: str | PathLike[str], *, reward: Any = None, termination_function: Any = None) -> DynamicsModel:
    """Load the model of a run directory, or a file from `DynamicsModel.save`.

    Rewards and terminations are the learned ones, unless the keywords give functions as in `load_dataset`.
    """
    file = Path(path).expanduser()
    file = file if file.is_file() else RunDirectory(file).dynamics
    if not file.is_file():
        raise InputError(f"{path} holds no {file.name}; fit a model to its data with fit_dynamics, or train again")
    tensors, header = tensor_files.load(file)
    if "model" not in header:
        raise InputError(f"{file} is not a dynamics model; pass a run directory or its dynamics.safetensors")
    functions = resolve_function("reward", reward), resolve_function("termination_function", termination_function)
    return DynamicsModel(str(path), tensors, header, *functions)
