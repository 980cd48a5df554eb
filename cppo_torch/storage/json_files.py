"""Versioned JSON files, written atomically."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from cppo_torch.common.atomic_write import write_atomically
from cppo_torch.errors import InputError
from cppo_torch.storage.migrations import FORMAT, migrate_json


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps({"format": FORMAT, **content}, indent=2, allow_nan=False) + "\n")


def read_json(path: Path) -> dict[str, Any]:
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"{path} is damaged ({error})") from None
    return migrate_json(content, pop_format(path, content))


def pop_format(path: Path, header: Any) -> int:
    """Remove and return the format number in `header`, which was read from `path`. Reject an unknown format."""
    stored_format = header.pop("format", None) if isinstance(header, dict) else None
    if stored_format is None:
        raise InputError(f"{path} was not written by cppo-torch")
    if stored_format not in range(1, FORMAT + 1):
        raise InputError(
            f"{path} has format {stored_format}, and this release reads up to {FORMAT}; upgrade cppo-torch"
        )
    return stored_format
