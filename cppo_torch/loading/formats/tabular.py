"""Read a table file or a data frame as a RawDataset."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.errors import InputError
from cppo_torch.loading.column_names import find_matches
from cppo_torch.loading.column_roles import STANDARD_NAMES, list_columns, resolve_columns
from cppo_torch.loading.flags import resolve_flags
from cppo_torch.loading.raw_dataset import RawDataset, SourceMetadata, recode_categories
from cppo_torch.loading.tables import Table, long_format, read_table
from cppo_torch.loading.tables.frames import convert_data_frame
from cppo_torch.loading.tables.options import ReadOptions
from cppo_torch.loading.tables.reader import DECIMAL_MARKS


def read_table_file(path: Path, config: DatasetConfig) -> RawDataset:
    table = read_table(
        path,
        *_list_requested_columns(config),
        config.decimal,
        config.max_gigabytes,
        encoding=config.encoding,
        sheet=config.sheet,
        max_rows=config.max_rows,
        skip_unit_rows=True,
    )
    return _convert_table(table, config)


def read_data_frame(frame: Any, config: DatasetConfig) -> RawDataset:
    decimal = DECIMAL_MARKS[config.decimal]
    options = ReadOptions(*_list_requested_columns(config), decimal, config.max_gigabytes, config.max_rows)
    return _convert_table(convert_data_frame(frame, options), config)


def _list_requested_columns(config: DatasetConfig) -> tuple[list[str], list[str]]:
    """Return the text columns and the numeric columns that `_convert_table` may read."""
    columns = config.columns
    text = [columns.episode] if columns.episode else list(STANDARD_NAMES["episode"])
    text += [columns.tag] if columns.tag else long_format.TAG_NAMES
    if columns.time and "%" in (config.time_format or ""):
        text.append(columns.time)
    numeric = [*list_columns(columns), *(f"next_{name}" for name in columns.observations), *long_format.VALUE_NAMES]
    for role in ("observations", "actions", "reward", "next_observations"):
        numeric += () if getattr(columns, role) else STANDARD_NAMES[role]
    return text, numeric


def _convert_table(table: Table, config: DatasetConfig) -> RawDataset:
    if columns := long_format.find_long_format(table, config.columns):
        table = long_format.pivot_table(table, columns, config)
        config = replace(config, columns=replace(columns, tag=None, value=None), time_format="s")
    columns, missing_values = resolve_columns(table.name, table.columns, config), config.missing_values
    for name in config.categorical:
        if not find_matches([*columns.observations, *columns.actions], name):
            raise InputError(f"{table.name}: categorical column {name!r} is not among the observations or actions")
    observations, observation_names, categories = table.read_values(
        columns.observations, missing_values, config.categorical
    )
    actions, action_names, action_categories = table.read_values(columns.actions, missing_values, config.categorical)

    def read_flags(column: str) -> np.ndarray:
        try:
            return table.read_flags(column)
        except InputError:  # a row that will be dropped for a missing value needs no flag
            return table.read_flags(column, np.isnan(observations).any(axis=1) | np.isnan(actions).any(axis=1))

    unused = table.list_unused_columns(list_columns(columns))
    flags = resolve_flags(table.name, unused, read_flags, len(table), columns.terminal, columns.truncation)
    raw = RawDataset(
        table.name,
        observations,
        actions,
        flags.terminals,
        flags.truncations,
        observation_names,
        action_names,
        episode_labels=table.read_labels(columns.episode) if columns.episode else None,
        times=table.read_seconds(columns.time, config.time_format) if columns.time else None,
        metadata=SourceMetadata(categories=categories | action_categories),
        marks_episodes=bool(flags.truncation_columns),
        nan_is_missing=True,
        locate_row=table.locate_row,
    )
    if columns.reward:
        raw.rewards = table.get_single_column(columns.reward, table.read_values([columns.reward], missing_values)[0])
        raw.reward_name = columns.reward
    if columns.next_observations:
        _read_next_observations(raw, table, columns.next_observations, missing_values)
    for note in table.notes:
        raw.add_note(note)
    if flags.terminal_column and not columns.terminal and flags.terminals.any():
        raw.add_note(f"column {flags.terminal_column} marks terminations (columns.terminal=none ignores it)")
    return raw


def _read_next_observations(raw: RawDataset, table: Table, columns: list[str], missing_values: list[str]) -> None:
    """Set `raw.next_observations`, with the same category codes as the observations."""
    categories = raw.metadata.categories
    pairs = list(zip(raw.observation_names, columns, strict=False))
    values, names, next_categories = table.read_values(
        columns, missing_values, [next_name for name, next_name in pairs if name in categories]
    )
    if values.shape != raw.observations.shape:
        raise InputError(f"{table.name}: columns.next_observations={columns} must match the observations in width")
    for index, (name, next_name) in enumerate(zip(raw.observation_names, names, strict=True)):
        if (name in categories) != (next_name in next_categories):
            raise InputError(f"{table.name}: only one of the columns {name} and {next_name} is categorical")
        if name in categories:
            labels = (*categories[name], *sorted({*next_categories[next_name]} - {*categories[name]}))
            values[:, index] = recode_categories(values[:, index], next_categories[next_name], labels)
            categories[name] = labels
    raw.next_observations = values
