"""Save a dataset in D4RL's layout."""

import json
from pathlib import Path

import h5py

from cppo_torch.common.atomic_write import require_new_path, write_atomically
from cppo_torch.data.dataset import Dataset
from cppo_torch.loading.formats.hdf5 import METADATA_ATTRIBUTE


def write_collected(data: Dataset, path: Path) -> None:
    """Write `data`, all of whose successors are known. The file declares its task, so it loads with no options."""
    require_new_path(path)
    spec = data.spec
    metadata = {
        "task": spec.task,
        "discrete": bool(spec.choices),
        "action_low": spec.action_low,
        "action_high": spec.action_high,
        "integer_actions": spec.integer_actions,
    }
    with write_atomically(path) as temporary_path, h5py.File(temporary_path, "w") as file:
        for key in ("observations", "actions", "rewards", "next_observations", "terminals"):
            file[key] = getattr(data, key)
        file["timeouts"] = data.truncations
        file.attrs[METADATA_ATTRIBUTE] = json.dumps(metadata | {"origin": data.name})
