"""Open any policy as a validated function from observations to actions, in the user's units.

Torch is imported on use, so that collecting with a NumPy policy does not load it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from cppo_torch.common.imports import import_function
from cppo_torch.data.dataset import Spec, make_column_names
from cppo_torch.errors import InputError
from cppo_torch.policies.dope import DopePolicy

if TYPE_CHECKING:
    from torch import Tensor

    from cppo_torch.nn.normalization import Normalizer

PolicySource = Callable[[np.ndarray], Any] | str | PathLike[str]
BOUND_TOLERANCE = 0.02  # as a fraction of half the action range


@dataclass(frozen=True)
class PolicyAdapter:
    name: str
    function: Callable[[np.ndarray], Any]
    spec: Spec | None  # None if the policy does not declare its columns

    def get_actions(self, observations: np.ndarray, spec: Spec) -> np.ndarray:
        """Return actions of shape [batch, action_size] that are finite and, if discrete, in `spec.choices`."""
        shape = len(observations), len(spec.action_names)
        try:
            actions = np.array(self.function(observations.copy()), dtype=np.float64)
        except Exception as error:  # user code may raise any exception
            raise InputError(f"{self.name} failed on observations of shape {observations.shape}: {error!r}") from error
        if actions.shape != shape and (actions.shape, shape[1]) != (shape[:1], 1):
            raise InputError(f"{self.name} must return actions of shape {shape}, got {actions.shape}")
        actions = actions.reshape(shape)
        valid_mask = np.isin(actions, spec.choices) if spec.choices else np.isfinite(actions)
        if not valid_mask.all():
            row, column = np.argwhere(~valid_mask)[0]
            expected = f"one of {list(spec.choices)}" if spec.choices else "finite"
            raise InputError(
                f"{self.name} returned {spec.action_names[column]}={actions[row, column]:g} for the observation "
                f"{np.array2string(observations[row], precision=3, max_line_width=10_000)}; it must be {expected}"
            )
        return actions

    def validate_columns(self, spec: Spec, data_name: str) -> None:
        """Raise an `InputError` if the columns of `spec` are not the policy's. Numbered columns match any names."""
        if self.spec is None:
            return
        if self.spec.history != spec.history:
            raise InputError(f"{self.name} has history={self.spec.history}, but {data_name} has history={spec.history}")
        if self.spec.sizes != spec.sizes:
            raise InputError(
                f"{self.name} has {self.spec.sizes} observations and actions, but {data_name} has {spec.sizes}"
            )
        for kind, size in zip(("observation", "action"), spec.sizes, strict=True):
            expected, actual = (getattr(item, f"{kind}_names")[:size] for item in (self.spec, spec))
            if expected != actual and make_column_names(f"{kind}s", size) not in (expected, actual):
                raise InputError(f"{self.name} has the {kind}s {list(expected)}, but {data_name} has {list(actual)}")


def open_policy(source: PolicySource, seed: int | np.random.Generator) -> PolicyAdapter:
    """Open a function, a `file.py:name` or `module:name` reference, a run directory, or a policy file.

    `seed` is for a DOPE policy's action noise. Opening a file never runs code that the file names.
    """
    if callable(source):
        return PolicyAdapter(getattr(source, "__name__", type(source).__name__), source, getattr(source, "spec", None))
    if not isinstance(source, str | PathLike):
        raise InputError(f"policy must be a function, a run directory or a file, not {type(source).__name__}")
    name, path = str(source), Path(source).expanduser()
    if isinstance(source, str) and not path.exists() and ":" in name and name.rpartition(":")[2].isidentifier():
        function = import_function(name, name)
        return PolicyAdapter(name, function, getattr(function, "spec", None))
    if path.suffix == ".pt2":
        raise InputError(f"{name} is not loaded, since a .pt2 file can run code; pass its run, or an ONNX export")
    if path.suffix == ".py":
        raise InputError(f"{name} needs the name of a function, as in {name}:act")
    if not path.exists():
        raise InputError(f"policy {name}: no such file or directory")
    if path.suffix == ".npz":
        dope_policy = DopePolicy(path, np.random.default_rng(seed))
        return PolicyAdapter(name, dope_policy, dope_policy.spec)
    from cppo_torch.policies.onnx import read_onnx
    from cppo_torch.policies.policy import load_policy

    if path.suffix == ".onnx" and path.is_file():
        return PolicyAdapter(name, *read_onnx(path))
    policy = load_policy(path)
    return PolicyAdapter(name, policy, policy.spec)


class NormalizedPolicy:
    """A policy on normalized states and actions. It counts the actions that were outside their bounds."""

    def __init__(self, policy: PolicyAdapter, spec: Spec, normalizer: Normalizer) -> None:
        self.policy, self.spec, self.normalizer = policy, spec, normalizer
        tolerance = BOUND_TOLERANCE * np.subtract(spec.action_high, spec.action_low) / 2
        self.low, self.high = spec.action_low - tolerance, spec.action_high + tolerance
        self.action_count = self.clipped_count = 0

    def __call__(self, state: Tensor) -> Tensor:
        """Map states [batch, state_size] to normalized actions [batch, action_size]."""
        import torch

        actions = self.policy.get_actions(self.normalizer.denormalize_state(state).cpu().numpy(), self.spec)
        self.action_count += len(actions)
        self.clipped_count += int(((actions < self.low) | (actions > self.high)).any(-1).sum())
        return self.normalizer.normalize_action(torch.from_numpy(actions).to(state.device))

    @property
    def clipped_fraction(self) -> float:
        """The fraction of actions so far that were outside their bounds."""
        return self.clipped_count / self.action_count
