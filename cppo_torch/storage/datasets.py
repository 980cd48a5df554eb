"""The stored form of a dataset and its spec, and the data hash that is computed from it."""

from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from cppo_torch.data.dataset import Dataset, Spec
from cppo_torch.storage import tensor_files

# Stored names and their attributes. The stored names are part of the data hash and of exported files: never change one.
ARRAY_ATTRIBUTES = {
    "observations": "observations",
    "actions": "actions",
    "rewards": "rewards",
    "next_observations": "next_observations",
    "terminals": "terminals",
    "truncations": "truncations",
    "next_known": "has_next_observation",
}
# These fields are always stored. Any other is omitted at its default, so that adding one changes no existing hash.
REQUIRED_SPEC_FIELDS = (
    "observation_names",
    "action_names",
    "action_low",
    "action_high",
    "choices",
    "angles",
    "task",
    "termination",
    "history",
    "period",
)


def serialize_spec(spec: Spec) -> dict[str, Any]:
    non_default = [item.name for item in fields(spec) if getattr(spec, item.name) != item.default]
    return {name: getattr(spec, name) for name in (*REQUIRED_SPEC_FIELDS, *non_default)}


def deserialize_spec(stored: Mapping[str, Any]) -> Spec:
    return Spec(**{name: _convert_lists(value) for name, value in stored.items()})


def _convert_lists(value: Any) -> Any:
    return tuple(map(_convert_lists, value)) if isinstance(value, list) else value


def serialize_dataset(data: Dataset) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the header for `tensor_files.save`. Only the content that training reads is included."""
    arrays = {name: getattr(data, attribute) for name, attribute in ARRAY_ATTRIBUTES.items()}
    tensors = {name: torch.from_numpy(np.require(array, requirements=["C", "W"])) for name, array in arrays.items()}
    return tensors, {"spec": serialize_spec(data.spec)}


def compute_data_hash(data: Dataset) -> str:
    return tensor_files.compute_digest(*serialize_dataset(data))


def read_dataset(path: Path, name: str) -> Dataset:
    tensors, header = tensor_files.load(path)
    arrays: dict[str, Any] = {attribute: tensors[key].numpy() for key, attribute in ARRAY_ATTRIBUTES.items()}
    return Dataset(**arrays, spec=deserialize_spec(header["spec"]), name=name)
