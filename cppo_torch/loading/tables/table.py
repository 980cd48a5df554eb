"""A table's columns as validated arrays. Every error names the source, the line and the column."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from cppo_torch.data.chunks import apply_to_chunks
from cppo_torch.data.dataset import make_column_names
from cppo_torch.data.spec import format_category
from cppo_torch.data.validation import RowLocator, check_finite, check_width, convert_to_flags, locate_array_row
from cppo_torch.errors import InputError
from cppo_torch.loading.column_names import find_column_index, find_matches
from cppo_torch.loading.flags import Flags, resolve_flags
from cppo_torch.loading.tables import numbers, timestamps
from cppo_torch.loading.time_units import SECONDS_PER_UNIT, convert_to_seconds

MAX_CATEGORIES = 64


class Table:
    """Columns are found by name, in any letter case and without outer spaces. Blank rows are already removed."""

    def __init__(
        self,
        name: str,
        columns: Sequence[str],
        data: dict[int, pl.Series],
        locate_row: RowLocator = locate_array_row,
        decimal: str | None = None,
        separator: str = ",",
    ) -> None:
        self.name = name
        self.columns = [column.strip() for column in columns]
        self.locate_row = locate_row
        self.notes: list[str] = []
        self._data, self._decimal, self._separator = data, decimal, separator
        self._row_count = max(map(len, data.values()), default=0)
        if not self._row_count:
            raise InputError(f"{name}: the table has no rows of data")

    def __len__(self) -> int:
        return self._row_count

    def has_column(self, column: str) -> bool:
        return bool(find_matches(self.columns, column))

    def build_error(self, row: int, column: str, problem: str) -> InputError:
        return InputError(f"{self.name}, {self.locate_row(row)}, column {column}: {problem}")

    def get_series(self, column: str) -> pl.Series:
        series = self._data[find_column_index(self.name, self.columns, column)]
        return series.cast(pl.String) if series.dtype in (pl.Categorical, pl.Enum, pl.Null) else series

    def replace_data(self, data: dict[str, pl.Series], locate_row: RowLocator) -> Table:
        """Return a table of `data` with this table's name, notes and number format."""
        table = Table(self.name, list(data), dict(enumerate(data.values())), locate_row, self._decimal, self._separator)
        table.notes = self.notes
        return table

    def read_numbers(self, columns: Sequence[str]) -> np.ndarray:
        """Return finite numbers [rows, columns]. A missing value is an error."""
        parts = {name: self._parse_floats(name, cells, None) for name, cells in self._expand_lists(columns).items()}
        values = _stack_columns(list(parts.values()))
        check_finite(self.name, values, list(parts), self.locate_row)
        return values

    def read_number(self, column: str) -> np.ndarray:
        """Return one column of finite numbers, [rows]."""
        return self.get_single_column(column, self.read_numbers([column]))

    def get_single_column(self, column: str, values: np.ndarray) -> np.ndarray:
        if values.shape[1] != 1:
            raise self.build_error(0, column, f"there are {values.shape[1]} values where one is needed")
        return values[:, 0]

    def read_values(
        self, columns: Sequence[str], missing_values: Sequence[str], categorical: Sequence[str] | None = None
    ) -> tuple[np.ndarray, tuple[str, ...], dict[str, tuple[str, ...]]]:
        """Return values [rows, width] with NaN where one is missing, their names, and each categorical column's labels.

        The dtype is float64 unless every column is float32. A column of lists gives several columns. A column in
        `categorical`, or one of words, gives indices into its labels, unless `categorical` is None.
        """
        parts, categories = {}, {}
        for name, cells in self._expand_lists(columns).items():
            if categorical is not None and (find_matches(categorical, name) or _contains_only_words(cells)):
                parts[name], categories[name] = self._encode_categories(name, cells, missing_values)
            else:
                parts[name] = self._parse_floats(name, cells, missing_values)
        return _stack_columns(list(parts.values())), tuple(parts), categories

    def read_integers(self, column: str) -> np.ndarray:
        values = self.read_number(column)
        if (is_invalid := (values != np.round(values)) | (np.abs(values) > 2**53)).any():
            row = int(is_invalid.argmax())
            raise self.build_error(row, column, f"{values[row]:g} is not a whole number")
        return values.astype(np.int64)

    def read_flags(self, column: str, ignored_mask: np.ndarray | None = None) -> np.ndarray:
        """Return booleans from 0 and 1, true and false, or yes and no.

        Given `ignored_mask`, its rows may lack a value, and so may any row of a column that has no false value.
        """
        cells = self.get_series(column)
        if cells.dtype == pl.Boolean and not cells.null_count():
            return cells.to_numpy(writable=True)
        if ignored_mask is None:
            return convert_to_flags(self.name, self.read_number(column), column, self.locate_row)
        values = self.get_single_column(column, self.read_values([column], ())[0])
        if (is_missing := np.isnan(values) & ~ignored_mask).any() and (values == 0).any():
            raise self.build_error(int(is_missing.argmax()), column, "the flag is missing")
        return convert_to_flags(self.name, np.nan_to_num(values), column, self.locate_row)

    def resolve_flags(
        self, terminal: str | None = None, truncation: str | None = None, used: Sequence[str] = (), **settings: str
    ) -> Flags:
        """Return the terminal and truncation flags, as `flags.resolve_flags` does. `used` columns are not flags."""
        unused = self.list_unused_columns(used)
        return resolve_flags(self.name, unused, self.read_flags, len(self), terminal, truncation, **settings)

    def list_unused_columns(self, used: Sequence[str]) -> list[str]:
        used_indices = {index for name in used for index in find_matches(self.columns, name)}
        return [self.columns[index] for index in self._data if index not in used_indices]

    def read_text(self, column: str) -> list[str]:
        """Return each cell without its outer spaces."""
        return self._require_values(column, _strip_text(self._get_label_series(column))).to_list()

    def read_labels(self, column: str) -> np.ndarray:
        """Return numbers that are equal exactly where the cells are."""
        cells = self._get_label_series(column)
        if cells.dtype.is_numeric():
            return self._require_values(column, cells).to_numpy()
        lengths, values = cells.rle().struct.unnest()
        if (values := _strip_text(values)).null_count():
            raise self.build_error(int(lengths[: _find_first(values.is_null())].sum()), column, "the cell is empty")
        return np.repeat(values.str.normalize("NFKC").rank("dense").to_numpy(), lengths.to_numpy())

    def read_seconds(self, column: str, time_format: str | None = None) -> np.ndarray:
        """Return a column of times as float64 seconds from any origin, with NaN for an empty cell."""
        cells = self.get_series(column)
        if cells.dtype.is_temporal():
            return timestamps.compute_elapsed_seconds(cells)
        candidates = {}
        if time_format not in SECONDS_PER_UNIT and (time_format or cells.dtype == pl.String):
            cells = _strip_text(cells)
            candidates = timestamps.parse_timestamps(cells, time_format) if cells.null_count() < len(cells) else {}
        if not candidates:
            try:
                values = self.get_single_column(column, self.read_values([column], ())[0])
            except InputError as error:
                raise InputError(f"{str(error).partition('; if it')[0]}; for timestamps, set time_format=") from None
            return convert_to_seconds(self.name, column, values, time_format)
        is_present = cells.is_not_null().to_numpy()
        failures = {name: np.isnan(seconds) & is_present for name, seconds in candidates.items()}
        valid = [name for name, failed in failures.items() if not failed.any()]
        if not valid:
            row, name = max((int(failed.argmax()), name) for name, failed in failures.items())
            raise self.build_error(
                row, column, f"{cells[row]!r} is not a time in the format {name!r}; set time_format="
            )
        first, last = candidates[valid[0]], candidates[valid[-1]]
        if (differs := (first != last) & is_present).any():
            row = int(differs.argmax())
            advice = f"set time_format='{valid[0]}' or time_format='{valid[-1]}'".replace("%.f", "")
            raise self.build_error(row, column, f"{cells[row]!r} can be read in two ways; {advice}")
        return first

    def _require_values(self, column: str, cells: pl.Series) -> pl.Series:
        if cells.null_count():
            raise self.build_error(_find_first(cells.is_null()), column, "the cell is empty")
        return cells

    def _get_label_series(self, column: str) -> pl.Series:
        cells = self.get_series(column)
        if cells.dtype.is_nested():
            raise self.build_error(0, column, "a label is one word or number, not a list")
        return cells.fill_nan(None) if cells.dtype.is_float() else cells

    def _expand_lists(self, columns: Sequence[str]) -> dict[str, pl.Series]:
        """Return the cells of `columns` by name, with one entry per element for a column of lists."""
        if len(set(columns)) < len(columns):
            raise InputError(f"{self.name}: a column is named twice in {', '.join(columns)}")
        expanded: dict[str, pl.Series] = {}
        for column in columns:
            cells = self.get_series(column)
            if cells.dtype == pl.List:
                lengths = cells.list.len()
                length = lengths.drop_nulls().first() or 0
                if (lengths != length).any():
                    row = _find_first(lengths != length)
                    raise self.build_error(
                        row, column, f"the list has {lengths[row]} values, but the first has {length!s}"
                    )
                check_width(self.name, column, int(length))  # type: ignore[arg-type]
                cells = cells.list.to_array(int(length))  # type: ignore[arg-type]
            if isinstance(cells.dtype, pl.Array):
                names = make_column_names(column, cells.dtype.size)
                expanded |= {name: cells.arr.get(index) for index, name in enumerate(names)}
            else:
                expanded[column] = cells
        check_width(self.name, ", ".join(columns), len(expanded))
        return expanded

    def _encode_categories(
        self, column: str, cells: pl.Series, missing_values: Sequence[str]
    ) -> tuple[pl.Series, tuple[str, ...]]:
        cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
        distinct = cells.drop_nulls().unique()
        if len(distinct) > MAX_CATEGORIES:
            problem = f"{len(distinct):,} distinct values, and a categorical column may have {MAX_CATEGORIES}"
            raise InputError(f"{self.name}, column {column}: it has {problem}")
        missing = {"", *(value.lower() for value in missing_values)}
        labels = [format_category(value) for value in distinct]
        categories = tuple(sorted({label for label in labels if label.lower() not in missing}))
        codes = [categories.index(label) if label in categories else None for label in labels]
        return cells.replace_strict(distinct, codes, default=None, return_dtype=pl.Float64), categories

    def _parse_floats(self, column: str, cells: pl.Series, missing_values: Sequence[str] | None) -> pl.Series:
        """Return floats, with null for an empty cell or a missing value. If `missing_values` is None, those raise."""
        if cells.dtype != pl.String:
            if not (cells.dtype.is_numeric() or cells.dtype == pl.Boolean):
                raise self.build_error(0, column, f"it holds {cells.dtype}, not numbers")
            cells = self._require_values(column, cells) if missing_values is None else cells
            return cells if cells.dtype == pl.Float32 else cells.cast(pl.Float64)
        values = numbers.parse_numbers(cells, self._inferred_decimal or self._get_default_decimal(column, cells))
        rows = values.is_null().arg_true()
        if missing_values is not None:
            missing = [*numbers.MISSING_WORDS, *(value.lower() for value in missing_values)]
            rows = rows.filter(~cells.gather(rows).fill_null("").str.strip_chars().str.to_lowercase().is_in(missing))
        if rows.is_empty():
            return values
        if not (cell := (cells[rows[0]] or "").strip()[:60]):
            raise self.build_error(rows[0], column, "the cell is empty")
        advice = "" if missing_values is None else "; if it marks a missing value, list it in missing_values="
        if self._inferred_decimal == "," and "." in cell:
            advice = " in a file with decimal commas"
        raise self.build_error(rows[0], column, f"{cell!r} is not a number{advice}")

    @cached_property
    def _inferred_decimal(self) -> str | None:
        text_columns = (cells for cells in self._data.values() if cells.dtype == pl.String)
        return self._decimal or numbers.infer_decimal_mark(text_columns)

    def _get_default_decimal(self, column: str, cells: pl.Series) -> str:
        """Return a point, unless a cell is ambiguous.

        1.234 is ambiguous beside semicolons, which indicate a locale with decimal commas, and beside whole numbers in
        any file that is not separated by commas.
        """
        has_integers = self._separator != "," and cells.str.contains(r"^\s*[+-]?\d+\s*$").any()
        for mark in ",." if self._separator == ";" or has_integers else ",":
            if (is_ambiguous := numbers.find_ambiguous_cells(cells, mark)).any():
                row = _find_first(is_ambiguous)
                advice = "name the decimal mark with decimal=point or decimal=comma"
                raise self.build_error(row, column, f"{cells[row].strip()} could be a fraction or thousands; {advice}")
        return "."


def _find_first(mask: pl.Series) -> int:
    return int(mask.arg_true()[0])


def _strip_text(cells: pl.Series) -> pl.Series:
    return cells.cast(pl.String).str.strip_chars().replace("", None)


def _contains_only_words(cells: pl.Series) -> bool:
    """Return whether no cell resembles a number, and some cell is neither a boolean nor a missing value."""
    number_pattern = r"^\W*\d"  # also 12 kg and $5, which must not become categories
    if cells.dtype != pl.String or cells.head(100).str.contains(number_pattern).any():
        return False
    words = cells.drop_nulls().unique().str.strip_chars().str.to_lowercase()
    is_known = words.is_in([*numbers.MISSING_WORDS, *numbers.BOOLEAN_WORDS])
    return not words.str.contains(number_pattern).any() and not is_known.all()


def _stack_columns(columns: list[pl.Series]) -> np.ndarray:
    """Return a row-major matrix. Copying in chunks passes through memory once, instead of once per column."""
    dtype = np.float32 if all(column.dtype == pl.Float32 for column in columns) else np.float64
    values = np.empty((len(columns[0]), len(columns)), dtype)
    frame = pl.DataFrame({str(index): column for index, column in enumerate(columns)})

    def copy_chunk(chunk: slice) -> None:
        values[chunk] = frame.slice(chunk.start, chunk.stop - chunk.start).to_numpy()

    apply_to_chunks(copy_chunk, values)
    return values
