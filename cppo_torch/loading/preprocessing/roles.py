"""Resolve the settings that give observation columns a role: `set_points`, `exogenous` and `periodic`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.config.validation import validate_value
from cppo_torch.data.spec import Spec
from cppo_torch.errors import InputError
from cppo_torch.loading.column_names import find_indices
from cppo_torch.loading.raw_dataset import RawDataset


def resolve_mapping(source_name: str, setting: str, mapping: Any, columns: Sequence[str]) -> dict[int, Any]:
    """Return the value of `setting`, a mapping from names or indices of `columns`, by ascending column index."""
    if mapping is None:
        return {}
    if not isinstance(mapping, Mapping):
        raise InputError(f"{setting}={mapping!r} must map column names to values, as in {setting}={{name:value}}")
    indices = find_indices(source_name, setting, list(map(str, mapping)), columns)
    return dict(sorted(zip(indices, mapping.values(), strict=True), key=lambda item: item[0]))


def resolve_periods(raw: RawDataset, config: DatasetConfig) -> tuple[tuple[int, float], ...]:
    periods = []
    for index, value in resolve_mapping(raw.name, "periodic", config.periodic, raw.observation_names).items():
        name = raw.observation_names[index]
        if index in raw.metadata.angles:
            raise InputError(f"{raw.name}: {name} is an angle, so it cannot also be in periodic=")
        periods.append((index, validate_value(f"periodic.{name}", value, float, gt=0)))
    return tuple(periods)


def assign_exogenous_roles(source_name: str, spec: Spec, config: DatasetConfig) -> Spec:
    """Return `spec` with its set points and exogenous columns. A categorical column selects all its one-hot columns."""
    names, selected = spec.observation_names, {}
    for setting in ("set_points", "exogenous"):
        expanded = [
            column
            for name in getattr(config, setting)
            for column in [other for other in names if other.startswith(f"{name}=")] or [name]
        ]
        selected[setting] = set(find_indices(source_name, setting, expanded, names))
    if both := selected["set_points"] & selected["exogenous"]:
        raise InputError(f"{source_name}: {names[min(both)]} is in both set_points= and exogenous=; choose one")
    return replace(
        spec, set_points=tuple(sorted(selected["set_points"])), exogenous=tuple(sorted(selected["exogenous"]))
    )
