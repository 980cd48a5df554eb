"""Write, prune and read the checkpoints of a run."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor

from cppo_torch.errors import InputError
from cppo_torch.storage import tensor_files
from cppo_torch.storage.run_directory import RunDirectory


def write_checkpoint(
    directory: RunDirectory, update_count: int, tensors: Mapping[str, Tensor], header: Mapping[str, Any], keep: int
) -> None:
    """Write a checkpoint, then delete all but the newest `keep`."""
    tensor_files.save(directory.get_checkpoint_path(update_count), tensors, header)
    for path in directory.checkpoints()[:-keep]:
        path.unlink()


def read_latest_checkpoint(directory: RunDirectory) -> tuple[dict[str, Tensor], dict[str, Any]] | None:
    """Return the tensors and the header of the newest checkpoint, or None if there is no checkpoint."""
    if not (paths := directory.checkpoints()):
        return None
    try:
        return tensor_files.load(paths[-1])
    except InputError as error:
        raise InputError(f"{error}. Move it away to resume from the checkpoint before it.") from None
