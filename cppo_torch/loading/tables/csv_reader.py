"""Read a text table: with typed columns where it is clean, which is fast, and otherwise as text."""

import csv
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from cppo_torch.data.validation import RowLocator, check_size
from cppo_torch.errors import InputError
from cppo_torch.loading.column_names import find_matches
from cppo_torch.loading.tables import numbers
from cppo_torch.loading.tables.csv_dialect import NOT_UTF8, CsvDialect, count_filled_cells, detect_dialect
from cppo_torch.loading.tables.options import ReadOptions
from cppo_torch.loading.tables.table import Table


def read_csv(name: str, path: Path, options: ReadOptions) -> Table:
    """Read the UTF-8 file at `path`, which messages call `name`."""
    dialect = detect_dialect(name, path, options)
    fraction = min((options.max_rows or np.inf) / dialect.estimated_row_count, 1)
    byte_count = max(dialect.estimated_row_count * len(dialect.columns) * 8, path.stat().st_size)
    check_size(name, fraction * byte_count, options.max_gigabytes)
    dtypes, decimal = _infer_dtypes(path, dialect, options)
    frame = _read_frame(name, path, dialect, dtypes, decimal, options.max_rows)
    blank_mask = _find_blank_rows(frame)
    if frame.to_series(-1).null_count() and not _has_all_separators(path, dialect, len(blank_mask.filter(~blank_mask))):
        _check_lines(name, path, dialect, options.max_rows)
    locate_row = _build_line_locator(dialect, frame, blank_mask)
    if blank_mask.any():
        frame = frame.filter(~blank_mask)
    table = Table(name, dialect.columns, dict(enumerate(frame)), locate_row, decimal, dialect.separator)
    if dialect.unit_lines:
        lines = ", ".join(f"line {line}" for line in dialect.unit_lines)
        table.notes.append(f"rows of units or descriptions below the header are skipped ({lines})")
    return table


def _infer_dtypes(path: Path, dialect: CsvDialect, options: ReadOptions) -> tuple[dict[int, Any], str | None]:
    """Return the dtypes that Polars can parse while it reads, by column index, and the decimal mark if it is known."""
    text_indices = {index for name in options.text_columns for index in find_matches(dialect.columns, name)}
    samples = {
        index: pl.Series([row[index] for row in dialect.sample if index < len(row)], dtype=pl.String)
        for index in (options.select_indices(dialect.columns) if options.numeric_columns else ())
        if index not in text_indices
    }
    decimal = options.decimal or numbers.infer_decimal_mark(samples.values())
    if (decimal is None and dialect.separator != ",") or (
        decimal == "," and _count_character(path, ".") > "".join(dialect.columns).count(".")
    ):
        return {}, decimal  # Polars would read 1.234 as a fraction
    dtypes: dict[int, Any] = {}
    for index, cells in samples.items():
        if cells.str.to_lowercase().is_in(["true", "false"]).all():
            dtypes[index] = pl.Boolean
        elif (
            not cells.str.contains(r"[^\d\s.,eE+-]|\d-|\d{16}$").any() or cells.str.contains(r"^\s*-?\d*[.,]\d+$").any()
        ):
            dtypes[index] = pl.Float64  # not dates, words, or integers too long for a float
    return dtypes, decimal


def _read_frame(
    name: str, path: Path, dialect: CsvDialect, dtypes: dict[int, Any], decimal: str | None, max_rows: int | None
) -> pl.DataFrame:
    def read_with_dtypes(dtypes: dict[int, Any], **options: Any) -> pl.DataFrame:
        return pl.read_csv(
            path,
            separator=dialect.separator,
            eol_char=dialect.newline,
            skip_lines=dialect.header_line - 1,
            skip_rows_after_header=dialect.skipped_row_count,
            n_rows=max_rows,
            infer_schema=False,
            schema_overrides=[dtypes.get(index, pl.String) for index in range(len(dialect.columns))],
            decimal_comma=decimal == "," and bool(dtypes),
            glob=False,
            **options,
        )

    for attempt in [dtypes, {}] if dtypes else [{}]:
        try:
            return read_with_dtypes(attempt)
        except pl.exceptions.PolarsError:
            continue
    _check_lines(name, path, dialect, max_rows)
    try:
        return read_with_dtypes({}, truncate_ragged_lines=True)  # the check found every extra cell to be blank
    except pl.exceptions.PolarsError as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{name}: cannot be read as a table; look for a stray quotation mark ({reason})") from None


def _count_character(path: Path, character: str) -> int:
    with path.open("rb") as file:
        chunks = iter(lambda: file.read(1 << 18), b"")
        return sum(int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord(character))) for chunk in chunks)


def _has_all_separators(path: Path, dialect: CsvDialect, row_count: int) -> bool:
    """Polars pads a short line with nulls, which may shift its cells. No line is short if this count matches."""
    expected_count = (row_count + 1) * (len(dialect.columns) - 1)
    return dialect.header_line == 1 and _count_character(path, dialect.separator) == expected_count


def _check_lines(name: str, path: Path, dialect: CsvDialect, max_rows: int | None) -> None:
    """Raise an `InputError` for the first line that is ragged, badly quoted or not UTF-8."""
    width = len(dialect.columns)
    named_width = max(index for index, column in enumerate(dialect.columns) if column.strip()) + 1
    with path.open(encoding="utf-8-sig", errors="surrogateescape", newline="") as file:
        for _ in range(dialect.first_data_line - 1):
            file.readline()
        reader, line = csv.reader(file, delimiter=dialect.separator, strict=True), dialect.first_data_line
        try:
            for cells in islice(reader, max_rows):
                "".join(cells).encode()
                if count_filled_cells(cells[width:]) or (len(cells) < named_width and count_filled_cells(cells)):
                    raise InputError(f"{name}, line {line}: {_describe_ragged_line(cells, dialect)}")
                line = dialect.first_data_line + reader.line_num
        except UnicodeEncodeError:
            raise InputError(f"{name}, line {line}: the file {NOT_UTF8}") from None
        except csv.Error as error:
            raise InputError(f"{name}, line {line}: a quotation mark is misplaced ({error})") from None


def _describe_ragged_line(cells: list[str], dialect: CsvDialect) -> str:
    counts = f"{len(cells)} cells, but the header has {len(dialect.columns)}"
    if len(cells) < len(dialect.columns):
        return f"{counts}, so column {dialect.columns[len(cells)].strip()} is missing; is the file truncated?"
    return counts + ("; do numbers have commas without quotation marks?" if dialect.separator == "," else "")


def _find_blank_rows(frame: pl.DataFrame) -> pl.Series:
    if any(not cells.null_count() and cells.dtype != pl.String for cells in frame):
        return pl.repeat(False, frame.height, eager=True)
    is_empty = [
        pl.nth(index).str.strip_chars().fill_null("") == "" if dtype == pl.String else pl.nth(index).is_null()
        for index, dtype in enumerate(frame.dtypes)
    ]
    return frame.select(pl.all_horizontal(is_empty)).to_series()


def _build_line_locator(dialect: CsvDialect, frame: pl.DataFrame, blank_mask: pl.Series) -> RowLocator:
    """Map an index among the non-blank rows to its line, allowing for quoted cells that span several lines."""
    multiline_rows = np.zeros(0, int)  # one entry per extra line
    for cells in frame:
        if cells.dtype == pl.String and (is_multiline := cells.str.contains(dialect.newline, literal=True)).any():
            counts = cells.filter(is_multiline).str.count_matches(dialect.newline, literal=True).to_numpy()
            multiline_rows = np.append(multiline_rows, np.repeat(is_multiline.arg_true().to_numpy(), counts))

    def locate_row(index: int) -> str:
        row = int((~blank_mask).arg_true()[index])
        return f"line {dialect.first_data_line + row + np.count_nonzero(multiline_rows < row)}"

    return locate_row
