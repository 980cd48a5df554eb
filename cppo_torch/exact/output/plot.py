"""Plot a solution: its policy, its coverage and its bracket."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.ticker import FuncFormatter, NullFormatter

from cppo_torch.common.plotting import write_figure
from cppo_torch.exact.models.discrete import DiscreteSpace
from cppo_torch.exact.solver import Solution

BLUE, ORANGE, GRAY = "#2a6fb0", "#c8641b", "#666666"
MAX_STATES, MAX_ACTIONS, MAX_POINTS = 30, 16, 5000
MIN_OCCUPANCY = 1e-7


def plot_solution(
    solution: Solution,
    path: Path,
    title: str,
    reference_values: Mapping[str, float],
    states: Sequence[str],
    actions: Sequence[str],
) -> None:
    """`reference_values` are shown beside the bracket. `states` and `actions` label the policy's axes."""
    space, policy = solution.space, solution.policy
    with write_figure(path, title, (12, 5)) as figure:
        left, middle, right = figure.subplots(1, 3, width_ratios=[1, 1.2, 0.9])
        target, data = space.compute_usage(policy)
        if isinstance(space, DiscreteSpace):
            _plot_policy(left, policy, target, states, actions)
            _plot_coverage(middle, target, data, "fraction of the data", "the policy's occupancy, in the MLE")
        else:
            _plot_matrix(left, policy.T, states, actions, "Policy: gain", cmap="RdBu_r", norm=CenteredNorm())
            _plot_coverage(middle, target, data, "mean square of a feature in the data", "under the policy, in the MLE")
        middle.set_title(f"Coverage: coefficient {solution.coverage:.3g}")
        _plot_bracket(right, solution, reference_values)


def _truncate_text(text: str, max_length: int = 24) -> str:
    return text if len(text) <= max_length else text[: max_length - 1] + "…"


def _plot_policy(
    axes: Axes, policy: np.ndarray, occupancy: np.ndarray, states: Sequence[str], actions: Sequence[str]
) -> None:
    rows = np.sort(np.argsort(-occupancy.sum(1)[: len(states)], kind="stable")[:MAX_STATES])
    columns = np.sort(np.argsort(-occupancy.sum(0), kind="stable")[:MAX_ACTIONS])
    title = "Policy" + (f": {len(rows)} most visited of {len(states):,} states" * (len(rows) < len(states)))
    names = [states[row] for row in rows], [actions[column] for column in columns]
    _plot_matrix(axes, policy[np.ix_(rows, columns)], *names, title, cmap="Blues", vmin=0, vmax=1)


def _plot_matrix(
    axes: Axes, grid: np.ndarray, states: Sequence[str], actions: Sequence[str], title: str, **color_options: Any
) -> None:
    axes.figure.colorbar(axes.imshow(grid, aspect="auto", **color_options), ax=axes)
    axes.set_yticks(range(len(states)), map(_truncate_text, states))
    axes.set_xticks(range(len(actions)), map(_truncate_text, actions), rotation=60 * (max(map(len, actions)) > 3))
    axes.set(title=title, xlabel="action", ylabel="state")


def _plot_coverage(axes: Axes, target: np.ndarray, data: np.ndarray, x_label: str, y_label: str) -> None:
    indices = np.argsort(-target, axis=None)[:MAX_POINTS]
    indices = indices[target.ravel()[indices] > MIN_OCCUPANCY]
    target, data = target.ravel()[indices], data.ravel()[indices]
    covered = data > 0
    plotted = np.concatenate([target, data[covered]]) if len(target) else np.ones(1)
    limits = plotted.min() / 4, plotted.max() * 2
    axes.plot(limits, limits, color=GRAY, linewidth=0.8, label="equal")
    axes.scatter(data[covered], target[covered], s=14, color=BLUE, alpha=0.7, label="in the data")
    if not covered.all():
        axes.scatter(
            np.full((~covered).sum(), limits[0]), target[~covered], marker="<", color=ORANGE, label="not in the data"
        )
    axes.set(xscale="log", yscale="log", xlabel=x_label, ylabel=y_label)
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())
    axes.legend()


def _plot_bracket(axes: Axes, solution: Solution, reference_values: Mapping[str, float]) -> None:
    values = {"lower bound": solution.lower, "in the worst model found": solution.upper, **reference_values}
    for row, value in enumerate(values.values()):
        if np.isfinite(value):
            axes.plot(value, row, "o", color=BLUE if row < 2 else GRAY)
            axes.annotate(f"{value:.4g}", (value, row), xytext=(0, 7), textcoords="offset points", ha="center")
        else:
            axes.text(0.02, row, "minus infinity", transform=axes.get_yaxis_transform(), color=ORANGE)
    if solution.certified:
        axes.axvspan(solution.lower, solution.upper, color=BLUE, alpha=0.2)
    axes.set_yticks(range(len(values)), values)
    axes.margins(x=0.15)
    axes.set(title="Bracket on the worst value", xlabel="discounted value", ylim=(len(values) - 0.5, -0.7))
