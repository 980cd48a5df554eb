"""Reject data that cannot be trained on, with errors that name the source, row and column."""

from collections.abc import Callable, Sequence

import numpy as np

from cppo_torch.data.chunks import compute_column_range, split_into_chunks
from cppo_torch.errors import InputError

MAX_MAGNITUDE = 1e30  # instruments write numbers such as 9.9e37 for "no reading", whose sums overflow float32
MAX_COLUMNS = 4096

RowLocator = Callable[[int], str]  # a row index to its location in the source, such as "line 7"


def locate_array_row(index: int) -> str:
    return f"row {index}"


def check_size(source_name: str, byte_count: float, max_gigabytes: float) -> None:
    """Raise an `InputError` if `byte_count` exceeds `max_gigabytes`. Call it before allocating."""
    if byte_count > max_gigabytes * 1e9:
        raise InputError(
            f"{source_name}: the data would take {byte_count / 1e9:.3g} GB, over the limit of {max_gigabytes:g} GB; "
            "use fewer rows, or raise max_gigabytes if the machine has 2.5 times that much memory"
        )


def check_width(source_name: str, field: str, width: int) -> None:
    if not 0 < width <= MAX_COLUMNS:
        raise InputError(
            f"{source_name}: {field} has {width} columns; it needs 1 to {MAX_COLUMNS} (images are not supported)"
        )


def check_finite(
    source_name: str, values: np.ndarray, columns: Sequence[str], locate_row: RowLocator, advice: str = ""
) -> None:
    """Raise for the first invalid number of `values` [n, len(columns)]. `advice` may contain `{value}`."""
    minimum, maximum = compute_column_range(values)
    if np.maximum(-minimum, maximum).max() <= MAX_MAGNITUDE:
        return
    for chunk in split_into_chunks(values):
        if len(invalid := np.argwhere(~(np.abs(values[chunk], dtype=float) <= MAX_MAGNITUDE))):
            break
    index, column = chunk.start + int(invalid[0, 0]), int(invalid[0, 1])
    value = values[index, column]
    reason = f"is beyond the limit of {MAX_MAGNITUDE:g}" if np.isfinite(value) else "is not a finite number"
    location = f"{source_name}, {locate_row(index)}, column {columns[column]}"
    raise InputError(f"{location}: {value:g} {reason}{advice.format(value=str(value))}")


def convert_to_flags(source_name: str, values: np.ndarray, column: str, locate_row: RowLocator) -> np.ndarray:
    """Return a new bool array from booleans, or from numbers that are all 0 or 1."""
    flags = values.astype(bool)
    if values.dtype != bool and (is_invalid := values != flags).any():
        index = int(is_invalid.argmax())
        raise InputError(
            f"{source_name}, {locate_row(index)}, column {column}: a flag is 0 or 1, not {values[index]:g}"
        )
    return flags
