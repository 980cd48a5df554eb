"""Import a function that the user names as `file.py:name` or `module:name`."""

import runpy
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from cppo_torch.errors import InputError


def import_function(reference: str, label: str) -> Callable[..., Any]:
    """Return the function of `reference`, which is `file.py:name` or `module:name`. Errors start with `label`."""
    module_name, _, name = reference.rpartition(":")
    if module_name.endswith(".py") and not Path(module_name).is_file():
        raise InputError(f"{label}: no such file {module_name}")
    try:
        namespace = runpy.run_path(module_name) if module_name.endswith(".py") else vars(import_module(module_name))
    except Exception as error:
        raise InputError(f"{label}: loading {module_name} failed with {error!r}") from error
    if not callable(function := namespace.get(name)):
        raise InputError(f"{label}: {module_name} has no function {name!r}")
    return function
