"""Restore the dataset of a run, with the functions that no stored file may name."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from cppo_torch.data.dataset import Dataset
from cppo_torch.data.functions import FUNCTION_ATTRIBUTES
from cppo_torch.errors import InputError
from cppo_torch.loading import load_dataset
from cppo_torch.loading.preprocessing.functions import resolve_function
from cppo_torch.loading.stored_options import select_reload_options
from cppo_torch.policies.policy import load_policy
from cppo_torch.replay.known_functions import verify_functions
from cppo_torch.storage.datasets import compute_data_hash, read_dataset
from cppo_torch.storage.run_directory import RunDirectory


def restore_dataset(directory: RunDirectory, record: Mapping[str, Any], data: Any, given: Mapping[str, Any]) -> Dataset:
    """Return the run's dataset. Its functions come from `given` or else `data`, and must reproduce the stored rows."""
    functions: dict[str, Any] = {}
    for key, attribute in FUNCTION_ATTRIBUTES.items():
        if key in record["data"].get("functions", ()):
            functions[attribute] = resolve_function(key, given.get(key)) or getattr(data, attribute, None)
            if functions[attribute] is None:
                raise InputError(f"{directory.path} began with a function, which is not stored; pass {key}= again")
        elif given.get(key) is not None:
            raise InputError(f"{key}= does not apply: the rollouts of {directory.path} use no such function")
    if directory.data.exists():
        restored = read_dataset(directory.data, record["data"]["name"])
    else:
        restored = reload_dataset(directory, record["data"], data, functions)
    attributes: dict[str, Any] = dict.fromkeys(FUNCTION_ATTRIBUTES.values()) | functions
    restored = replace(restored, **attributes)
    verify_functions(restored)
    return restored


def reload_dataset(
    directory: RunDirectory, record: Mapping[str, Any], data: Any, functions: Mapping[str, Any]
) -> Dataset:
    """Return the dataset of a finished run, from `data` or from the source in `record`, its `run.json`'s entry."""
    if not directory.checkpoints():
        raise InputError(f"{directory.path} has no checkpoint to continue from")
    if not isinstance(data, Dataset):
        if data is None and not record.get("source"):
            raise InputError(f"{directory.path} has not recorded a file for its data; pass data= again")
        keywords = {key: functions.get(attribute) for key, attribute in FUNCTION_ATTRIBUTES.items()}
        data = load_dataset(record["source"] if data is None else data, **select_reload_options(record) | keywords)
    if directory.initial.exists():  # the run may have widened the action bounds
        spec = load_policy(directory.path).spec
        data = replace(data, spec=replace(data.spec, action_low=spec.action_low, action_high=spec.action_high))
    if compute_data_hash(data) != record["hash"]:
        raise InputError(f"{data.name} is not the data of {directory.path}; to continue on new data, use init_from=")
    return replace(data, name=record["name"])
