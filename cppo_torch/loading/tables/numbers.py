"""Parse numbers written as text: decimal points or commas, thousands separators, and words for true and false."""

from collections.abc import Iterable

import polars as pl

BOOLEAN_WORDS = {"true": 1, "yes": 1, "t": 1, "y": 1, "false": 0, "no": 0, "f": 0, "n": 0}
# What spreadsheets, databases and plant historians write in place of a number, in lower case.
MISSING_WORDS = (
    *("", "-", "--", "---", "?", "na", "n/a", "nan", "null", "none", "missing", "error"),
    *("#n/a", "#value!", "#div/0!", "#num!", "#ref!", "#null!"),
    *("bad", "bad input", "bad data", "bad quality", "no data", "no sample", "no result", "i/o timeout", "comm fail"),
    *("calc failed", "shutdown", "intf shut", "scan off", "pt created", "configure", "not connect", "out of serv"),
    *("over range", "under range"),
)
_SPACES = "[ '\u2019\u00a0\u202f]"


def find_ambiguous_cells(cells: pl.Series, mark: str) -> pl.Series:
    """Return a mask of cells such as 1,234, where `mark` could be a decimal mark or a thousands separator."""
    return cells.str.contains(rf"^\s*[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}\s*$")


def infer_decimal_mark(columns: Iterable[pl.Series]) -> str | None:
    """Return the decimal mark of the first column that has an unambiguous cell."""
    for cells in columns:
        for sample in (cells.head(1000), cells):
            if marks := [mark for mark in ".," if _requires_decimal_mark(sample, mark)]:
                return max(marks, key=lambda mark: sample.str.contains(mark, literal=True).sum())
    return None


def parse_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    """Return Float64 values, with null for each cell that is not a number."""
    if decimal == "," and cells.str.contains(".", literal=True).any():
        return _parse_formatted_numbers(cells, decimal)
    plain = cells if decimal == "." else cells.str.replace(",", ".", literal=True)
    values = plain.cast(pl.Float64, strict=False)
    return values if values.null_count() == cells.null_count() else _parse_formatted_numbers(cells, decimal)


def _get_other_mark(mark: str) -> str:
    return "," if mark == "." else "."


def _requires_decimal_mark(cells: pl.Series, mark: str) -> bool:
    """Return whether some cell is a number only if `mark` is the decimal mark."""
    other = _get_other_mark(mark)
    is_fraction = cells.str.contains(
        rf"^\s*[+\u2212-]?(\d*|\d{{1,3}}(([{other}]|{_SPACES})\d{{3}})+)[{mark}]\d+([eE][+-]?\d+)?\s*$"
    )
    is_grouped = cells.str.contains(rf"^\s*[+-]?\d{{1,3}}([{other}]\d{{3}}){{2,}}\s*$")
    return bool(((is_fraction & ~find_ambiguous_cells(cells, mark)) | is_grouped).any())


def _parse_formatted_numbers(cells: pl.Series, decimal: str) -> pl.Series:
    other = _get_other_mark(decimal)
    cell = pl.first().str.strip_chars().str.replace("\u2212", "-", literal=True).str.to_lowercase()
    separator = f"([{other}]|{_SPACES})"
    is_grouped = cell.str.contains(rf"^[+-]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{decimal}]\d*)?$")
    ungrouped = pl.when(is_grouped).then(cell.str.replace_all(separator, "")).otherwise(cell)
    text = pl.when(~ungrouped.str.contains(other, literal=True)).then(ungrouped.str.replace(",", ".", literal=True))
    number = text.cast(pl.Float64, strict=False)
    boolean = cell.replace_strict(BOOLEAN_WORDS, default=None, return_dtype=pl.Float64)
    values, booleans = cells.to_frame().select(number.alias("number"), boolean.alias("boolean"))
    is_boolean_column = values.drop_nulls().drop_nans().is_in([0.0, 1.0]).all()  # elsewhere, `T` is no number
    return values.fill_null(booleans) if is_boolean_column else values
