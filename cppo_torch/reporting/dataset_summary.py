"""Summarize a dataset as text."""

from collections.abc import Mapping

import numpy as np

from cppo_torch.common.text import format_fields
from cppo_torch.data.chunks import compute_column_range, split_into_chunks
from cppo_torch.data.dataset import Dataset
from cppo_torch.data.statistics import compute_episode_lengths, compute_episode_returns
from cppo_torch.reporting.dataset_advice import format_advice
from cppo_torch.tasks import find_task


def get_named_columns(data: Dataset) -> list[tuple[tuple[str, ...], np.ndarray]]:
    spec = data.spec
    return [
        (spec.observation_names, data.observations),
        (spec.action_names, data.actions),
        (("reward",), data.rewards[:, None]),
    ]


def format_overview(data: Dataset) -> str:
    """Return the sizes, row counts, episodes and returns."""
    spec, returns, lengths = data.spec, compute_episode_returns(data), compute_episode_lengths(data)
    task = find_task(spec.task) if spec.task else None
    has_env = task is not None and task.has_env
    score = task.score(returns.mean()) if task and has_env and lengths.max() <= (task.step_limit or np.inf) else None
    terminated_count = int(data.terminals.sum())
    termination_type = f" ({spec.termination})" if terminated_count and spec.termination != "neutral" else ""
    history = f", with history {spec.history}" if spec.history > 1 else ""
    return format_fields(
        {
            "data": data.name,
            "task": (spec.task or "none") + ("" if has_env else "; no environment, so no score"),
            **({"rows": format_row_counts(data.row_counts)} if data.row_counts else {}),
            "transitions": f"{len(data):,}" + (f", {spec.period:g} s apart" if spec.period else ""),
            "observations": f"{len(spec.observation_names)}{history}",
            "actions": _format_actions(data),
            "episodes": f"{len(returns):,}: {terminated_count:,} terminated{termination_type}, "
            f"{len(returns) - terminated_count:,} truncated",
            "length": _format_distribution(lengths),
            "return": _format_distribution(returns) + ("" if score is None else f"; score {score:.1f}"),
        }
    )


def format_summary(data: Dataset) -> str:
    """Return the overview, each column's range, and the loader's notes."""
    rows = [
        row
        for names, values in get_named_columns(data)
        for row in zip(names, *compute_column_range(values), *_compute_moments(values), strict=True)
    ]
    width = max(len("column"), *(len(row[0]) for row in rows))
    table = [f"{'column':<{width}}" + "".join(f"{title:>13}" for title in ("min", "max", "mean", "std"))]
    table += [f"{name:<{width}}" + "".join(f"{value:>13.6g}" for value in statistics) for name, *statistics in rows]
    findings = {
        "constant columns": ", ".join(name for name, minimum, maximum, *_ in rows if minimum == maximum) or "none",
        "unflagged jumps": f"{data.unflagged_ends:,}" if data.unflagged_ends else "none",
    }
    notes = [f"note: {note}" for note in data.notes]
    return "\n".join([format_overview(data), "", *table, "", format_fields(findings | format_advice(data)), *notes])


def format_row_counts(row_counts: Mapping[str, int]) -> str:
    """Return a line such as "120 read, 116 kept, 3 dropped (missing value), 1 dropped (no successor)"."""
    parts = []
    for key, count in row_counts.items():
        outcome, _, reason = key.partition("_")
        parts.append(f"{count:,} {outcome}" + (f" ({reason.replace('_', ' ')})" if reason else ""))
    return ", ".join(parts)


def _format_actions(data: Dataset) -> str:
    spec = data.spec
    if spec.choices:
        return f"discrete, one of {', '.join(map(str, spec.choices))}"
    ranges = [f"{low:g} to {high:g}" for low, high in zip(spec.action_low, spec.action_high, strict=True)]
    for index in spec.integer_actions:
        ranges[index] += " (integer)"
    return f"{len(ranges)}, within {ranges[0] if len(set(ranges)) == 1 else ', '.join(ranges)}"


def _format_distribution(values: np.ndarray) -> str:
    return f"mean {values.mean():.6g}, median {np.median(values):.6g}, from {values.min():.6g} to {values.max():.6g}"


def _compute_moments(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's mean and std, summed in float64 around the first row so that an offset loses no digits."""
    origin = values[0].astype(np.float64)
    total, squares = np.zeros((2, values.shape[1]))
    for chunk in split_into_chunks(values):
        part = values[chunk] - origin
        ones = np.ones(len(part))
        total += ones @ part
        squares += ones @ np.square(part, out=part)
    mean = total / len(values)
    return origin + mean, np.sqrt(np.maximum(squares / len(values) - mean**2, 0))
