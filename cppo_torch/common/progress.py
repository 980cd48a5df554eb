"""Progress bars, on standard error."""

import sys

from tqdm.auto import tqdm


def create_progress_bar(label: str, unit: str, initial_count: int, total_count: int, enabled: bool) -> tqdm:
    interval_seconds = 0.1 if sys.stderr.isatty() else 10.0  # each refresh adds a line to a log file
    return tqdm(
        desc=label,
        unit=unit,
        initial=initial_count,
        total=total_count,
        mininterval=interval_seconds,
        disable=not enabled,
    )
