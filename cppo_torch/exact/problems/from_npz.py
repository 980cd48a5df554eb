"""Load a model class from a NumPy archive of its constructor's arrays."""

from collections.abc import Callable
from inspect import signature
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import numpy as np

from cppo_torch.errors import InputError
from cppo_torch.exact.core import validation
from cppo_torch.exact.interface import ModelClass
from cppo_torch.exact.models.factored import Factored
from cppo_torch.exact.models.finite import Finite, LowRank
from cppo_torch.exact.models.jin_linear import JinLinear
from cppo_torch.exact.models.mixture import Linear, LinearMixture

CONSTRUCTORS: dict[str, Callable[..., ModelClass]] = {
    "finite": Finite,
    "linear": Linear,
    "mixture": LinearMixture,
    "low-rank": LowRank,
    "block": LowRank.block,
    "factored": Factored,
    "jin": JinLinear,
}


def load_model_class(model: str, path: str, gamma: float, defaults: dict[str, np.ndarray]) -> ModelClass:
    """The keys are the constructor's parameter names. `parents[j, k]` is 1 if factor j depends on factor k."""
    if model not in CONSTRUCTORS:
        raise InputError(f"model={model} must be one of {', '.join(CONSTRUCTORS)} when structure is set")
    required = [name for name in signature(CONSTRUCTORS[model]).parameters if name != "gamma"]
    gamma = validation.validate_discount(gamma)
    try:
        arrays: dict = defaults | _read_arrays(Path(path).expanduser(), required)
        if missing := [name for name in required if name not in arrays]:
            raise InputError(f"model={model} requires the arrays {', '.join(missing)}")
        if "parents" in required:
            parents_shape = (validation.get_length("sizes", arrays["sizes"]),) * 2
            arrays["parents"] = list(
                map(np.flatnonzero, validation.validate_indices("parents", arrays["parents"], 2, parents_shape))
            )
        return CONSTRUCTORS[model](gamma=gamma, **arrays)
    except InputError as error:
        raise InputError(f"{path}: {error}") from None


def _read_arrays(path: Path, names: list[str]) -> dict[str, np.ndarray]:
    try:
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        validation.check_limit("bytes of arrays", size, 9 * validation.MAX_DENSE_ENTRIES)
        with np.load(path, allow_pickle=False) as arrays:
            return {name: arrays[name] for name in names if name in arrays}
    except (BadZipFile, ValueError) as error:
        raise InputError(f"cannot be read as an archive of numbers from numpy.savez ({error})") from None
