"""Parse timestamps written as text."""

import numpy as np
import polars as pl

from cppo_torch.errors import InputError

_CLOCKS = ("%H:%M:%S%.f", "%H:%M", "%I:%M:%S%.f %p", "%I:%M %p")
_DATES = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%y", "%d.%m.%Y"),
    *("%d-%b-%y", "%d-%b-%Y", "%d %b %Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y"),
)
_AMBIGUOUS_DATES = tuple(
    f"{first}{mark}{second}{mark}{year}"
    for mark in "/-"
    for year in ("%y", "%Y")
    for first, second in (("%d", "%m"), ("%m", "%d"))
)
FORMATS = (
    *(f"%Y-%m-%d {clock}{zone}" for clock in _CLOCKS[:2] for zone in ("%#z", " %#z", " UTC")),
    *(f"{date} {clock}" for date in _DATES + _AMBIGUOUS_DATES for clock in _CLOCKS),
    *_DATES,
    *_AMBIGUOUS_DATES,
)
_DURATION_FORMATS = {"%H:%M": (3600, 60), "%M:%S": (60, 1), "%H:%M:%S": (3600, 60, 1)}  # seconds per field


def parse_timestamps(cells: pl.Series, time_format: str | None) -> dict[str, np.ndarray]:
    """Return the cells in seconds under `time_format`, or else under each format that fits the first cell.

    A cell that is null, or that a format does not fit, is NaN.
    """
    cells = cells.str.strip_chars()
    if time_format:
        return {time_format: _parse_with_format(cells, time_format)}
    cells = cells.str.replace(r"(\d)T(\d)", "$1 $2").str.replace(r"(:\d\d),(\d)", "$1.$2")
    first = cells.drop_nulls().head(1)
    if first.str.contains(r"^\d+:\d\d(:\d\d)?(\.\d+)?$").all():
        formats = ["%H:%M:%S"] if first[0].count(":") == 2 else ["%M:%S"] if "." in first[0] else ["%H:%M", "%M:%S"]
        return {candidate: _parse_with_format(cells, candidate) for candidate in formats}
    if first.str.contains(r"^\d{1,2}:\d\d").all():
        cells, first = "1970-01-01 " + cells, "1970-01-01 " + first
    has_short_year = not first.str.contains(r"^[^:]*\d{4}").all()
    return {
        candidate: _parse_with_format(cells, candidate)
        for candidate in FORMATS
        if ("%y" in candidate) == has_short_year and not _parse_datetimes(first, candidate).null_count()
    }


def compute_elapsed_seconds(times: pl.Series) -> np.ndarray:
    """Return the seconds since the first time that is not null. Nulls become NaN."""
    if times.null_count() == len(times):
        return np.full(len(times), np.nan)
    if times.dtype == pl.Date:
        times = times.cast(pl.Datetime)
    return (times - times.drop_nulls().head(1)).dt.total_nanoseconds().to_numpy() / 1e9


def _parse_datetimes(cells: pl.Series, time_format: str) -> pl.Series:
    return cells.str.to_datetime(time_format, time_unit="us", strict=False)


def _parse_with_format(cells: pl.Series, time_format: str) -> np.ndarray:
    if weights := _DURATION_FORMATS.get(time_format.removesuffix(".%f")):  # the first field may exceed 23 or 59
        pattern = r"^(\d+)" + r":(\d\d)" * (len(weights) - 2) + r":(\d\d(?:\.\d+)?)$"
        return cells.str.extract_groups(pattern).struct.unnest().cast(pl.Float64).to_numpy() @ np.array(weights, float)
    try:
        return compute_elapsed_seconds(_parse_datetimes(cells, time_format.replace(".%f", "%.f")))
    except pl.exceptions.PolarsError as error:
        raise InputError(f"time_format={time_format!r} is not valid: {str(error).splitlines()[0]}") from None
