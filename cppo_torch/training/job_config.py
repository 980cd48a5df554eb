"""The `config.yaml` of a run that a command started, which `cppo train --config-name` accepts."""

import platform
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

from omegaconf import OmegaConf

from cppo_torch.common.atomic_write import write_atomically
from cppo_torch.config.description import REQUIRED
from cppo_torch.data.functions import FUNCTION_ATTRIBUTES
from cppo_torch.storage.run_directory import RunDirectory

RECORDED_PACKAGES = ("cppo-torch", "torch", "numpy", "gymnasium", "mujoco", "h5py", "polars", "hydra-core")


def format_job_config(settings: Mapping[str, Any], overrides: Sequence[str]) -> str:
    """Return `settings` as YAML, below comments with `overrides` and the package versions.

    No stored file names code, so a function is marked as required, and its override is omitted.
    """
    versions = [f"python=={platform.python_version()}", *(f"{name}=={version(name)}" for name in RECORDED_PACKAGES)]
    overrides = [item for item in overrides if item.partition("=")[0].lstrip("+") not in FUNCTION_ATTRIBUTES]
    comments = f"Overrides: {overrides}\nVersions: {' '.join(versions)}"
    content = {**settings, **{key: settings[key] and REQUIRED for key in FUNCTION_ATTRIBUTES}}
    return "".join(f"# {line}\n" for line in comments.splitlines()) + OmegaConf.to_yaml(content)


@contextmanager
def record_job_config(directory: RunDirectory, text: str | None) -> Iterator[None]:
    """Write `text` for the run that the block starts, unless the file exists. Remove it if no run was started."""
    path, is_new_directory = directory.path / "config.yaml", not directory.path.exists()
    if text is None or path.exists() or directory.record.exists():
        yield
        return
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8")
    try:
        yield
    finally:
        if not directory.record.exists():
            path.unlink()
            if is_new_directory:
                with suppress(OSError):  # it holds other files
                    directory.path.rmdir()
