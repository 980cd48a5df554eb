"""Atomic file writes."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cppo_torch.errors import InputError

TEMPORARY_SUFFIX = ".cppo-part"


def require_new_path(path: Path) -> None:
    """Raise an `InputError` if `path` exists or cannot be created. Call it before computing the content."""
    if path.exists():
        raise InputError(f"{path} already exists; choose another name, or remove it")
    directory = next(parent for parent in path.absolute().parents if parent.exists())
    if not (directory.is_dir() and os.access(directory, os.W_OK)):
        raise InputError(f"{path} cannot be written: {directory} is not a writable directory")


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path beside `path`. It is renamed to `path` if the block succeeds, and removed otherwise."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{TEMPORARY_SUFFIX}")
    try:
        temporary_path.touch()
        mode = temporary_path.stat().st_mode
        yield temporary_path
        temporary_path.chmod(mode)  # safetensors would leave it readable by its owner alone
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
