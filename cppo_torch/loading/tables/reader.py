"""Open a table file of any supported format."""

import os
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.errors import InputError
from cppo_torch.loading.file_types import COMPRESSED, FEATHER, JSON, PARQUET, SPREADSHEET
from cppo_torch.loading.tables import conversion
from cppo_torch.loading.tables.csv_reader import read_csv
from cppo_torch.loading.tables.frames import read_typed_file
from cppo_torch.loading.tables.options import ReadOptions
from cppo_torch.loading.tables.table import Table

DECIMAL_MARKS = {None: None, "point": ".", ".": ".", "comma": ",", ",": ","}


def read_table(
    path: str | os.PathLike,
    text_columns: Sequence[str] = (),
    numeric_columns: Sequence[str] = (),
    decimal: str | None = None,
    max_gigabytes: float = DatasetConfig.max_gigabytes,
    *,
    encoding: str | None = None,
    sheet: str | None = None,
    max_rows: int | None = None,
    skip_unit_rows: bool = False,
) -> Table:
    """Read a text table, a spreadsheet, or a Parquet, Feather or JSON file.

    `text_columns` and `numeric_columns` list the columns that will be requested, and may name absent ones. They locate
    the header among title lines, and select the columns to read from a typed file. `numeric_columns` are parsed during
    the read, which is several times faster. With `skip_unit_rows`, rows of words directly below the header are skipped.
    The other arguments are the settings of `DatasetConfig`.
    """
    path, name = Path(path), str(path)
    if decimal not in DECIMAL_MARKS:
        raise InputError(f"decimal={decimal!r} must be point or comma")
    if not path.is_file():
        raise InputError(f"{name}: no such file")
    mark, suffix = DECIMAL_MARKS[decimal], path.suffix.lower()
    options = ReadOptions(text_columns, numeric_columns, mark, max_gigabytes, max_rows, skip_unit_rows)
    with path.open("rb") as file:
        if file.read(4) == b"PAR1":
            suffix = PARQUET[0]
    if suffix in PARQUET + FEATHER:
        return read_typed_file(name, path, suffix, options)
    if suffix not in SPREADSHEET + COMPRESSED and not encoding:
        return _read_text_file(name, path, suffix, options)
    with TemporaryDirectory() as directory:
        converted = Path(directory, "table")
        if suffix in SPREADSHEET:
            conversion.convert_spreadsheet(path, converted, sheet, options)
        else:
            suffix = conversion.convert_to_utf8(path, converted, encoding, max_gigabytes)
        return _read_text_file(name, converted, suffix, options)


def _read_text_file(name: str, path: Path, suffix: str, options: ReadOptions) -> Table:
    return read_typed_file(name, path, suffix, options) if suffix in JSON else read_csv(name, path, options)
