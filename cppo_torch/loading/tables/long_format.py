"""Pivot a long table of time, tag and value into one column per tag."""

from dataclasses import replace

import numpy as np
import polars as pl

from cppo_torch.config.dataset import Columns, DatasetConfig
from cppo_torch.data.validation import check_size
from cppo_torch.errors import InputError
from cppo_torch.loading.column_names import find_column_index, find_matches, format_names
from cppo_torch.loading.column_roles import list_columns
from cppo_torch.loading.flags import is_flag_name
from cppo_torch.loading.tables.table import Table

TAG_NAMES = ("tag", "tagname", "tag_name", "variable", "signal", "sensor", "metric", "name")
VALUE_NAMES = ("value", "val", "reading")
TIME_NAMES = ("time", "timestamp", "datetime", "date")
MAX_HELD_INTERVALS = 5  # with `period`, a value holds for this many of its tag's median intervals


def find_long_format(table: Table, columns: Columns) -> Columns | None:
    """Return `columns` with `time`, `tag` and `value` set, or None if `table` has one column per signal."""
    tag = columns.tag or next(filter(table.has_column, TAG_NAMES), None)
    value = columns.value or next(filter(table.has_column, VALUE_NAMES), None)
    is_declared = bool(columns.tag or columns.value)
    if not is_declared and (
        not (tag and value and columns.observations) or any(map(table.has_column, columns.observations))
    ):
        return None
    others = [name for name in table.columns if not find_matches([tag or "", value or ""], name)]
    time = columns.time or next(filter(table.has_column, TIME_NAMES), others[0] if len(others) == 1 else None)
    if not (tag and value and time):
        raise InputError(
            f"{table.name}: a long table needs columns.time, columns.tag and columns.value; "
            f"its columns are {format_names(table.columns)}"
        )
    return replace(columns, time=time, tag=tag, value=value)


def pivot_table(table: Table, columns: Columns, config: DatasetConfig) -> Table:
    """Return one row per time, in seconds, and per episode label. A tag with no value at that time is null.

    If tags are recorded at different times and `config.period` is set, each is sampled at that period instead.
    """
    time, tag, value = str(columns.time), str(columns.tag), str(columns.value)
    seconds, values = table.read_seconds(time, config.time_format), table.get_series(value)
    if np.isnan(seconds).any():
        raise table.build_error(int(np.isnan(seconds).argmax()), time, "the cell is empty")
    episode = columns.episode if columns.episode and table.has_column(columns.episode) else None
    tag_rows = _group_rows_by_tag(table, tag, [name for name in list_columns(columns) if not table.has_column(name)])
    used_rows = np.concatenate(list(tag_rows.values()))
    keys = np.column_stack([table.read_labels(episode) if episode else np.zeros(len(table)), seconds])
    keys, first_indices, key_indices = np.unique(keys[used_rows], axis=0, return_index=True, return_inverse=True)
    check_size(table.name, 8 * len(keys) * len(tag_rows), config.max_gigabytes)
    row_keys, first_rows, times = np.zeros(len(table), int), used_rows[first_indices], keys[:, 1]
    row_keys[used_rows] = key_indices
    sources = {}  # for each tag and output row, the row of `table` that has its value, or -1
    for name, rows in tag_rows.items():
        sources[name] = np.full(len(keys), -1)
        sources[name][row_keys[rows]] = rows
        if (conflicts := values.gather(rows).ne_missing(values.gather(sources[name][row_keys[rows]]))).any():
            raise table.build_error(
                int(rows[conflicts.to_numpy()][0]), value, f"{name} has another value at the same time"
            )
    if len(used_rows) < 0.8 * len(keys) * len(tag_rows):
        if not config.period or episode:
            raise InputError(
                f"{table.name}: its tags are recorded at different times; set period= to sample them together"
                + (", and put each episode in its own file" if episode else "")
            )
        start = max(seconds[rows].min() for rows in tag_rows.values())
        check_size(table.name, 8 * len(tag_rows) * (times[-1] - start) / config.period, config.max_gigabytes)
        sample_times = np.arange(start, times[-1] + 1e-4 * config.period, config.period)
        first_rows, times = first_rows[np.searchsorted(times, sample_times, "right") - 1], sample_times
        sources = {name: _hold_values(rows, seconds, times, config.max_gap) for name, rows in tag_rows.items()}
    data = {name: values.gather(pl.Series(rows).replace(-1, None)) for name, rows in sources.items()}
    data[time] = pl.Series(times)
    if episode:
        data[episode] = table.get_series(episode).gather(first_rows)
    table.notes.append(f"{len(used_rows):,} values of {len(tag_rows)} tags are pivoted into {len(times):,} rows")
    locate_row, time_cells = table.locate_row, table.get_series(time)
    return table.replace_data(
        data, lambda index: f"time {time_cells[int(first_rows[index])]} ({locate_row(int(first_rows[index]))})"
    )


def _group_rows_by_tag(table: Table, tag: str, requested: list[str]) -> dict[str, np.ndarray]:
    """Return the rows of each requested tag, and of each tag that may be a flag."""
    tags = table.get_series(tag).cast(pl.String).str.strip_chars()
    names = tags.drop_nulls().unique(maintain_order=True).to_list()
    selected = [names[find_column_index(f"{table.name}, pivoted by {tag}", names, name)] for name in requested]
    return {
        name: (tags == name).arg_true().to_numpy().astype(int)
        for name in [*(selected or names), *filter(is_flag_name, names)]
    }


def _hold_values(rows: np.ndarray, seconds: np.ndarray, times: np.ndarray, max_gap: float | None) -> np.ndarray:
    """Return, for each of `times`, the latest of `rows` at or before it, or -1 if that one is too old."""
    rows = rows[np.argsort(seconds[rows], kind="stable")]
    latest = rows[np.searchsorted(seconds[rows], times, "right") - 1]
    max_age = max_gap or (MAX_HELD_INTERVALS * np.median(np.diff(seconds[rows])) if len(rows) > 1 else np.inf)
    return np.where(times - seconds[latest] <= max_age, latest, -1)
