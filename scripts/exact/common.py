"""Utilities of the exact solver's experiments: seeds, Markdown tables, figures and a CPU clock."""

import time
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from matplotlib.figure import Figure

from tests.helpers.exact_experiments import FIRST_SEED


def get_seeds(count: int) -> range:
    return range(FIRST_SEED, FIRST_SEED + count)


def print_table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    print(f"| {' | '.join(header)} |\n|{'---|' * len(header)}")
    for row in rows:
        print(f"| {' | '.join(f'{cell:.3g}' if isinstance(cell, float) else str(cell) for cell in row)} |", flush=True)
    print()


def create_panels(count: int, height: float = 3.6, **options: Any) -> tuple[Figure, Any]:
    figure = Figure(figsize=(10.5, height), layout="constrained")
    return figure, figure.subplots(1, count, **options)


def measure_cpu_seconds(function: Callable[[], Any]) -> tuple[float, Any]:
    started = time.process_time()
    result = function()
    return time.process_time() - started, result
