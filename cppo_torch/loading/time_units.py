"""Convert a time column of numbers to seconds."""

import numpy as np

from cppo_torch.errors import InputError

SECONDS_PER_UNIT = {"days": 86400.0, "hours": 3600.0, "minutes": 60.0, "s": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
UNIX_TIME_RANGE = (6e8, 4e9)  # seconds, from 1989 to 2096
SERIAL_DATE_RANGE = (30_000, 60_000)  # a spreadsheet's days, from 1982 to 2064


def convert_to_seconds(source_name: str, column: str, values: np.ndarray, unit: str | None) -> np.ndarray:
    """Return `values` [n], which may contain NaN, as float64 seconds. `unit` is the user's `time_format`."""
    if unit not in (None, *SECONDS_PER_UNIT):
        raise InputError(
            f"{source_name}: time_format={unit!r} must be one of {', '.join(SECONDS_PER_UNIT)}, "
            f"since column {column} holds numbers"
        )
    values = values.astype(np.float64, copy=False)
    head = values[:1000][np.isfinite(values[:1000])]
    if len(head) < 2:
        return values
    scale = SECONDS_PER_UNIT[unit or _infer_unit(source_name, column, head)]
    return values if scale == 1 else np.round((values - head[0]) * scale, 4 if scale > 1 else 9)


def _infer_unit(source_name: str, column: str, head: np.ndarray) -> str:
    for unit in ("ms", "us", "ns"):
        if UNIX_TIME_RANGE[0] < head[0] * SECONDS_PER_UNIT[unit] < UNIX_TIME_RANGE[1]:
            return unit
    step = float(np.median(np.abs(np.diff(head))))
    if SERIAL_DATE_RANGE[0] < head[0] < SERIAL_DATE_RANGE[1] and step < 1 and abs(step - round(step, 3)) > 1e-7:
        raise InputError(
            f"{source_name}, column {column}: {head[0]} could be a spreadsheet's serial date or seconds; "
            "set time_format=days or time_format=s"
        )
    return "s"
