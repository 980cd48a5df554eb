"""The `metrics.jsonl` file of a run: one JSON object a line, with keys of the form `group/name`."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

STEP_KEYS = {"model": "model/step", "policy": "policy/update", "eval": "policy/update"}  # the x-axis of each group


def get_step_key(metric_key: str) -> str:
    return STEP_KEYS[metric_key.split("/")[0]]


def read_metrics(path: Path) -> list[dict[str, Any]]:
    return [json.loads(line) for line in path.read_text().splitlines()]


class MetricsWriter:
    """Appends rows to `path`, and passes each row to `on_row`."""

    def __init__(self, path: Path, on_row: Callable[[dict[str, Any]], None]) -> None:
        self.path, self.on_row = path, on_row
        path.touch()

    def write_row(self, group: str, step: int, seconds: float, metrics: Mapping[str, float | None]) -> None:
        values = {f"{group}/{name}": value for name, value in metrics.items() if value is not None}
        row = {STEP_KEYS[group]: step, "seconds": round(seconds, 3), **values}
        with self.path.open("a") as file:
            file.write(json.dumps(row) + "\n")
        self.on_row(row)

    def get_byte_count(self) -> int:
        return self.path.stat().st_size

    def truncate(self, byte_count: int) -> None:
        """Drop the rows after a checkpoint's `byte_count`, which the resumed run writes again, and a partial row."""
        os.truncate(self.path, self.path.read_bytes().rfind(b"\n", 0, byte_count) + 1)
