"""Read named arrays as a RawDataset: a dict, an HDF5 group or an NPZ archive."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cppo_torch.config.dataset import Columns, DatasetConfig
from cppo_torch.data.dataset import make_column_names
from cppo_torch.data.validation import (
    RowLocator,
    check_finite,
    check_size,
    check_width,
    convert_to_flags,
    locate_array_row,
)
from cppo_torch.errors import InputError
from cppo_torch.loading.column_names import find_matches, format_names
from cppo_torch.loading.column_roles import list_columns, resolve_columns
from cppo_torch.loading.flags import MASK_NAMES, Flags, is_flag_name, resolve_flags
from cppo_torch.loading.formats.array_layout import flatten_steps, infer_layout, infer_time_axis
from cppo_torch.loading.formats.padding import drop_padding
from cppo_torch.loading.raw_dataset import RawDataset
from cppo_torch.loading.time_units import convert_to_seconds
from cppo_torch.tasks.flatten import iterate_leaves

Leaves = dict[str, Any]  # arrays, possibly lazy, by their path in the source


def read_arrays(
    name: str, arrays: Mapping[str, Any], config: DatasetConfig, shares_memory: bool = False, used_bytes: int = 0
) -> RawDataset:
    """Read only the arrays in use, after checking that their size plus `used_bytes` is within the limit."""
    if config.columns.tag or config.columns.value or config.categorical:
        raise InputError(f"{name}: columns.tag, columns.value and categorical apply to tables, not to arrays")
    columns = resolve_columns(name, [str(key) for key in arrays], config)
    reader = _ArrayReader(name, arrays, columns, config, used_bytes)
    observations, observation_names = reader.read_matrix("observations")
    actions, action_names = reader.read_matrix("actions")
    flags = reader.read_flags()
    raw = RawDataset(
        name,
        observations,
        actions,
        flags.terminals,
        flags.truncations,
        observation_names,
        action_names,
        marks_episodes=bool(flags.truncation_columns) or len(reader.layout.shape) > 1,
        is_ordered=len(reader.layout.shape) > 1,
        shares_memory=shares_memory or reader.has_shared_arrays(),
        locate_row=reader.create_row_locator(),
    )
    if columns.reward:
        raw.rewards, raw.reward_name = reader.read_matrix("reward", width=1)[0][:, 0], columns.reward
    if reader.layout.has_final_observation:
        raw.next_observations = reader.read_matrix("observations", steps=slice(1, None))[0]
        raw.shares_memory = True  # observations and their successors may be views of one array
    elif columns.next_observations:
        raw.next_observations = reader.read_matrix("next_observations", width=observations.shape[1])[0]
    if columns.time:
        raw.times = reader.read_seconds(config.time_format)
    if reader.leaves["episode"]:
        raw.episode_labels = reader.read_labels()
    integer_actions = tuple(index for index, column in enumerate(action_names) if column in reader.integer_columns)
    if len(integer_actions) == len(action_names) == 1:
        raw.metadata.discrete = True
    else:
        raw.metadata.integer_actions = integer_actions
    sequence_length = reader.layout.shape[reader.layout.time_axis or 0]
    raw.truncations[sequence_length - 1 : -1 : sequence_length] = True
    drop_padding(raw, sequence_length)
    return raw


def count_loaded_bytes(array: Any) -> int:
    """Return the size of `array` as floats, or as text, from its shape and dtype alone."""
    itemsize = getattr(array.dtype, "itemsize", 4)
    return math.prod(array.shape) * max(itemsize, 4)


class _ArrayReader:
    """Reads the arrays of one source in one layout, as rows."""

    def __init__(
        self, name: str, arrays: Mapping[str, Any], columns: Columns, config: DatasetConfig, used_bytes: int
    ) -> None:
        self.name, self.arrays, self.columns, self.max_gigabytes = name, arrays, columns, config.max_gigabytes
        self.integer_columns: set[str] = set()
        self._loaded: dict[str, np.ndarray] = {}
        roles = ("observations", "actions", "reward", "next_observations", "time", "episode")
        self.leaves = {role: self._find_leaves(role, getattr(columns, role)) for role in roles}
        self._first_key = next(iter(self.leaves["observations"]))
        shapes = [next((tuple(leaf.shape) for leaf in self.leaves[role].values()), None) for role in roles[:3]]
        self.layout = self._stored_layout = infer_layout(*shapes)  # type: ignore[arg-type]
        first_size, *other_sizes = self.layout.shape
        if not config.columns.episode and any(leaf.shape[0] != first_size for leaf in self.leaves["episode"].values()):
            self.leaves["episode"] = {}  # one entry per episode, not a label per row
        if config.max_rows:
            size = min(first_size, math.ceil(config.max_rows / math.prod(other_sizes)))
            self.layout = replace(self.layout, shape=(size, *other_sizes))
        byte_counts = {role: sum(map(count_loaded_bytes, leaves.values())) for role, leaves in self.leaves.items()}
        byte_counts["next_observations"] = byte_counts["next_observations"] or byte_counts["observations"]
        self._read_fraction = self.layout.shape[0] / first_size
        check_size(name, used_bytes + self._read_fraction * sum(byte_counts.values()), self.max_gigabytes)
        if self.layout.time_axis is None:
            observations = self._load_array(self._first_key, self.leaves["observations"][self._first_key], False)
            self._convert_to_floats(self._first_key, observations[:1, 0])
            successors = [self._load_array(key, leaf, False) for key, leaf in self.leaves["next_observations"].items()]
            matching = next((values for values in successors if values.shape == observations.shape), None)
            self.layout = replace(self.layout, time_axis=infer_time_axis(name, observations, matching, config.num_envs))

    def has_shared_arrays(self) -> bool:
        """Return whether one array has several roles, so that modifying it in place would corrupt another."""
        keys = [key for leaves in self.leaves.values() for key in leaves]
        return len(set(keys)) < len(keys)

    def create_row_locator(self) -> RowLocator:
        """Return a locator that holds no reference to the arrays."""
        layout = self.layout
        if len(layout.shape) == 1:
            return locate_array_row
        order = -1 if layout.time_axis == 0 else 1
        return lambda index: f"row {list(divmod(index, layout.shape[layout.time_axis or 0]))[::order]}"

    def read_matrix(
        self, role: str, width: int | None = None, steps: slice | None = None
    ) -> tuple[np.ndarray, tuple[str, ...]]:
        """Return the arrays of `role` side by side as floats, [rows, width], and a name for each column."""
        has_final_step = role == "observations" and self.layout.has_final_observation
        steps = steps or slice(-1 if has_final_step else None)
        parts, names = [], list[str]()
        for key, stored in self.leaves[role].items():
            check_width(self.name, key, math.prod(stored.shape[len(self.layout.shape) :]))
            values = flatten_steps(self._load_array(key, stored, has_final_step), self.layout, steps)
            parts.append(self._convert_to_floats(key, values))
            column_names = make_column_names(key, values[0].size) if values.ndim > 1 else (key,)
            names += column_names
            if values.dtype.kind in "biu":
                self.integer_columns.update(column_names)
        keys = ", ".join(self.leaves[role])
        check_width(self.name, keys, len(names))
        if width not in (None, len(names)):
            raise InputError(f"{self.name}: {keys} has {len(names)} columns, but needs {width}")
        return parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1), tuple(names)

    def read_flags(self) -> Flags:
        def read_column(key: str) -> np.ndarray:
            leaves = self._find_leaves("terminal or columns.truncation", key)
            check_size(
                self.name, self._read_fraction * sum(map(count_loaded_bytes, leaves.values())), self.max_gigabytes
            )
            values = self._read_column(leaves)
            values = values if values.dtype == bool else self._convert_to_floats(key, values)[:, 0]
            return convert_to_flags(self.name, values, key, self.create_row_locator())

        def is_candidate(key: str, stored: Any) -> bool:
            shape = getattr(stored, "shape", None)
            if shape is None:
                return isinstance(stored, Sequence) and not isinstance(stored, str)
            is_action_mask = key.lower() in MASK_NAMES and math.prod(shape[len(self.layout.shape) :]) > 1
            return bool(shape) and not is_action_mask

        used = list_columns(self.columns)
        infos = self.arrays.get("infos")
        groups = {"": self.arrays, "infos/": infos if isinstance(infos, Mapping) else {}}
        keys = [
            prefix + key
            for prefix, group in groups.items()
            for key in group
            if is_flag_name(key) and not find_matches(used, prefix + key) and is_candidate(key, group[key])
        ]
        row_count = math.prod(self.layout.shape)
        return resolve_flags(self.name, keys, read_column, row_count, self.columns.terminal, self.columns.truncation)

    def read_seconds(self, time_format: str | None) -> np.ndarray:
        key, values = next(iter(self.leaves["time"])), self._read_column(self.leaves["time"])
        if values.dtype.kind in "mM":
            values, time_format = (values - values[0]) / np.timedelta64(1, "s"), "s"
        values = self._convert_to_floats(key, values)
        check_finite(self.name, values, [key], self.create_row_locator())
        return convert_to_seconds(self.name, key, values[:, 0], time_format)

    def read_labels(self) -> np.ndarray:
        values = self._read_column(self.leaves["episode"])
        if values.dtype.kind == "f":
            check_finite(self.name, values[:, None], list(self.leaves["episode"]), self.create_row_locator())
        return values

    def _find_leaves(self, role: str, keys: list[str] | str | None) -> Leaves:
        """Return the arrays at or below `keys`, each of which may be a path such as `obs/level`."""
        leaves: Leaves = {}
        for key in [keys] if isinstance(keys, str) else keys or ():
            value = self.arrays
            for part in [key] if key in list(value) else key.split("/"):
                children = {str(child): child for child in value} if isinstance(value, Mapping) else {}
                if not (matches := find_matches(list(children), part)):
                    listing = format_names(list(children))
                    raise InputError(f"{self.name}: no array {key!r} for columns.{role}; it has {listing}")
                value = value[list(children.values())[matches[0]]]
            if not (found := dict(iterate_leaves(value, key))):
                raise InputError(f"{self.name}: {key} holds no arrays")
            leaves |= {path: self._require_shape(path, leaf) for path, leaf in found.items()}
        return leaves

    def _require_shape(self, key: str, stored: Any) -> Any:
        """Return `stored` as an array, possibly lazy, that has at least one row."""
        is_nested = isinstance(stored, np.ndarray) and stored.dtype == object
        if is_nested or getattr(stored, "shape", None) is None:
            try:
                stored = np.array(stored.tolist() if is_nested else stored)
            except ValueError:
                raise self._describe_ragged_rows(key, stored) from None
        if not stored.shape or not stored.shape[0]:
            raise InputError(f"{self.name}: {key} has no rows")
        return stored

    def _describe_ragged_rows(self, key: str, rows: Any) -> InputError:
        sizes = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
        index = next((index for index, size in enumerate(sizes) if size != sizes[0]), None)
        if index is None:
            return InputError(f"{self.name}: the rows of {key} differ in shape")
        return InputError(f"{self.name}, row {index}: {key} has {sizes[index]} values, but {sizes[0]} in row 0")

    def _load_array(self, key: str, stored: Any, has_final_step: bool) -> np.ndarray:
        if key not in self._loaded:
            layout = self._stored_layout
            expected = layout.get_observation_shape() if has_final_step else layout.shape
            if (shape := tuple(stored.shape[: len(expected)])) != expected:
                actual_text, expected_text = (" x ".join(map(str, sizes)) for sizes in (shape, expected))
                raise InputError(
                    f"{self.name}: {key} has {actual_text} rows, but {self._first_key} has {expected_text}"
                )
            row_count = self.layout.shape[0] + expected[0] - layout.shape[0]
            self._loaded[key] = np.asarray(stored if row_count == expected[0] else stored[:row_count])
        return self._loaded[key]

    def _read_column(self, leaves: Leaves) -> np.ndarray:
        key, stored = next(iter(leaves.items()))
        if len(leaves) != 1 or math.prod(stored.shape[len(self.layout.shape) :]) != 1:
            raise InputError(f"{self.name}: {', '.join(leaves)} needs one value per row, but has shape {stored.shape}")
        return flatten_steps(self._load_array(key, stored, False), self.layout).reshape(-1)

    def _convert_to_floats(self, key: str, values: np.ndarray) -> np.ndarray:
        """Return [rows, width] in float32, or in float64 where the source has that precision."""
        values = values.reshape(len(values), -1)
        if values.dtype.kind not in "biuf":
            row, column = next((index for index, value in np.ndenumerate(values) if not _is_number(value)), (0, 0))
            value = values[row].tolist()[column]
            raise InputError(f"{self.name}, row {row}, column {key}[{column}]: {value!r:.60} is not a number")
        is_narrow = values.dtype.itemsize <= (4 if values.dtype.kind == "f" else 2)
        return np.ascontiguousarray(values, np.float32 if is_narrow else np.float64)


def _is_number(value: Any) -> bool:
    try:
        float(value)
    except TypeError, ValueError:
        return False
    return True
