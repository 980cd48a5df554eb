"""Open HDF5 files, and read the metadata attribute that `cppo collect` writes."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from cppo_torch.errors import InputError
from cppo_torch.loading.raw_dataset import RawDataset

METADATA_ATTRIBUTE = "cppo"


class CorruptFileError(InputError):
    """A file is empty, truncated or corrupt, so a new copy of it may load."""


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise CorruptFileError(f"{path}: cannot be read as HDF5; it may be truncated or corrupt ({error})") from None


def apply_metadata_attribute(raw: RawDataset, text: str) -> None:
    try:
        declared = json.loads(text)
        raw.metadata.task, raw.metadata.discrete = declared["task"], declared["discrete"]
        raw.metadata.action_bounds = declared["action_low"], declared["action_high"]
        raw.metadata.integer_actions = tuple(declared.get("integer_actions", ()))
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(f"{raw.name}: its attribute {METADATA_ATTRIBUTE!r} is corrupt ({error!r})") from None
    if raw.next_observations is not None:
        raw.has_next_observation, raw.is_ordered = np.ones(len(raw), bool), True
