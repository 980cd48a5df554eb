"""Tables whose columns already have types: Parquet, Feather and JSON files, and Polars and pandas data frames."""

from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cppo_torch.data.validation import check_size
from cppo_torch.errors import InputError
from cppo_torch.loading.file_types import FEATHER, PARQUET
from cppo_torch.loading.json_records import read_json_records
from cppo_torch.loading.tables.options import ReadOptions
from cppo_torch.loading.tables.table import Table

FRAME_NAME = "data frame"


def read_typed_file(name: str, path: Path, suffix: str, options: ReadOptions) -> Table:
    file_format = "Parquet" if suffix in PARQUET else "Feather" if suffix in FEATHER else "JSON"
    try:
        if suffix in PARQUET + FEATHER:
            frame = (pl.scan_parquet if suffix in PARQUET else pl.scan_ipc)(path, glob=False)
        else:
            check_size(name, path.stat().st_size, options.max_gigabytes)
            records = [record for _, record in islice(read_json_records(name, path), options.max_rows)]
            frame = pl.LazyFrame(records, infer_schema_length=None, strict=False)
        return _collect_frame(name, frame, options)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            f"{name}: cannot be read as {file_format}; it may be truncated or corrupt ({reason})"
        ) from None


def convert_data_frame(frame: Any, options: ReadOptions) -> Table:
    """Return a Polars frame, lazy or not, or a pandas frame as a table. A named pandas index counts as columns."""
    if isinstance(frame, pl.DataFrame | pl.LazyFrame):
        return _collect_frame(FRAME_NAME, frame.lazy(), options)
    frame = frame.iloc[: options.max_rows]
    frame = frame.reset_index([name for name in frame.index.names if name is not None and name not in frame.columns])
    columns = [str(column) for column in frame.columns]
    indices = options.select_indices(columns)
    data = {index: _convert_pandas_column(columns[index], frame.iloc[:, index]) for index in indices}
    return Table(FRAME_NAME, columns, data, decimal=options.decimal)


def _convert_pandas_column(name: str, column: Any) -> pl.Series:
    """`polars.from_pandas` would require PyArrow, and reject a column that mixes numbers and words."""
    if isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return pl.Series(column.to_numpy())
    if column.dtype.kind in "mM":
        return pl.Series(column.to_numpy(f"{column.dtype.kind}8[ns]"))
    values = column.to_numpy(object, na_value=None).tolist()
    if not any(isinstance(value, list | tuple | np.ndarray) for value in values[:1]):
        return pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    try:
        return pl.Series(np.array(values, float).reshape(len(values), -1))
    except (ValueError, TypeError) as error:
        raise InputError(f"{FRAME_NAME}, column {name}: every row needs as many numbers ({error})") from None


def _collect_frame(name: str, frame: pl.LazyFrame, options: ReadOptions) -> Table:
    columns = frame.collect_schema().names()
    indices = options.select_indices(columns)
    if not columns:
        raise InputError(f"{name}: the table has no columns")
    selected = (frame.head(options.max_rows) if options.max_rows else frame).select(pl.nth(indices))
    byte_count = selected.select(pl.len()).collect().item() * _estimate_row_bytes(selected)
    check_size(name, byte_count, options.max_gigabytes)
    text = pl.selectors.by_dtype(pl.String, pl.Categorical, pl.Enum)
    if selected.select(text).collect_schema():  # streaming measures the text without holding it
        lengths = selected.select(text.cast(pl.String).str.len_bytes().cast(pl.UInt64).sum())
        check_size(name, byte_count + sum(lengths.collect(engine="streaming").row(0)), options.max_gigabytes)
    return Table(name, columns, dict(zip(indices, selected.collect(), strict=True)), decimal=options.decimal)


def _estimate_row_bytes(frame: pl.LazyFrame) -> int:
    """Lists are assumed to have the length of the first row's."""
    byte_count = 0
    for index, dtype in enumerate(frame.collect_schema().dtypes()):
        value_count = 1
        if isinstance(dtype, pl.List | pl.Array):
            value_count = frame.select(pl.nth(index)).head(1).collect().to_series().explode().len()
            dtype = dtype.inner  # type: ignore[assignment]
        byte_count += value_count * (4 if dtype == pl.Float32 else 8)
    return byte_count
