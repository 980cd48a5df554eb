"""Versioned safetensors files with a JSON header and a checksum, written atomically."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from cppo_torch.common.atomic_write import write_atomically
from cppo_torch.errors import InputError
from cppo_torch.storage.json_files import pop_format
from cppo_torch.storage.migrations import FORMAT
from cppo_torch.storage.tensor_migrations import migrate_tensors


def save(path: Path, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
    with write_atomically(path) as temporary_path:
        packed = {name: tensor.detach().cpu().contiguous() for name, tensor in tensors.items()}
        header = {"format": FORMAT, **header}
        header["checksum"] = compute_digest(packed, header)
        try:
            save_file(packed, temporary_path, {"cppo": json.dumps(header)})
        except SafetensorError as error:  # a full disk
            raise OSError(f"{path} cannot be written: {error}") from None


def load(path: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the tensors and the header. Tensors are copied, since a memory-mapped file cannot always be deleted."""
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})["cppo"])
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (SafetensorError, KeyError, ValueError) as error:
        raise InputError(f"{path} is damaged, or was not written by cppo-torch ({error})") from None
    stored_format = pop_format(path, header)
    checksum = header.pop("checksum", None)  # formats 1 to 3 have none
    if checksum is not None and checksum != compute_digest(tensors, {"format": stored_format, **header}):
        raise InputError(f"{path} is damaged: its content does not match its checksum")
    return migrate_tensors(tensors, stored_format, header), header


def select_prefix(tensors: Mapping[str, Tensor], prefix: str) -> dict[str, Tensor]:
    """Return the tensors whose names start with `prefix.`, with that prefix removed."""
    return {name.removeprefix(f"{prefix}."): t for name, t in tensors.items() if name.startswith(f"{prefix}.")}


def compute_digest(tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> str:
    """Return the SHA-256 of `header` and of the tensors' names, types, shapes and bytes."""
    state = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
    for name, tensor in sorted(tensors.items()):
        state.update(f"{name}{tensor.dtype}{tuple(tensor.shape)}".encode())
        state.update(tensor.contiguous().view(-1).view(torch.uint8).numpy().data)
    return state.hexdigest()
