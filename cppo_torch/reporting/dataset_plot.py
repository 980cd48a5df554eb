"""Plot a dataset: returns, episode lengths, and each column's time series and histogram."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.ticker import MaxNLocator

from cppo_torch.common.plotting import write_figure
from cppo_torch.data.dataset import Dataset
from cppo_torch.data.statistics import compute_episode_lengths, compute_episode_returns
from cppo_torch.reporting.dataset_summary import get_named_columns

MAX_COLUMNS = (12, 6, 1)  # of observations, actions and rewards
COLORS = ("#2a6fb0", "#c8641b", "#2e8b57")
SERIES_ROWS = 2000
SAMPLE_ROWS = 100_000
MAX_POINTS = 5000
MAX_LABEL_LENGTH = 20
ROW_INCHES = 0.55


def plot_dataset(data: Dataset, path: Path) -> None:
    columns = [
        (name, values[:, index], color)
        for (names, values), max_count, color in zip(get_named_columns(data), MAX_COLUMNS, COLORS, strict=True)
        for index, name in enumerate(names[:max_count])
    ]
    omitted_count = data.observations.shape[1] + data.actions.shape[1] + 1 - len(columns)
    height = 3.7 + ROW_INCHES * len(columns)
    with write_figure(path, f"{data.name}: {len(data):,} transitions", (10, height)) as figure:
        figure.set_layout_engine("none")  # fixed margins, since a constrained layout of 40 axes is slow
        margins: dict[str, Any] = {"left": 0.19, "right": 0.97}
        episode_grid = figure.add_gridspec(1, 2, top=1 - 0.7 / height, bottom=1 - 2.3 / height, **margins)
        _plot_episodes(data, *map(figure.add_subplot, (episode_grid[0], episode_grid[1])))
        margins |= {"top": 1 - 3.2 / height, "bottom": 0.5 / height, "wspace": 0.02, "hspace": 0.25}
        axes = figure.add_gridspec(len(columns), 2, width_ratios=(6, 1), **margins).subplots(squeeze=False)
        for (series_axis, histogram_axis), column in zip(axes, columns, strict=True):
            _plot_column(data, series_axis, histogram_axis, *column)
        for series_axis in axes[:-1, 0]:
            series_axis.set_xticks([])
        omitted = f" ({omitted_count} more columns not plotted)" if omitted_count else ""
        axes[0, 0].set_title(f"The first {min(len(data), SERIES_ROWS):,} rows, with episode starts in gray{omitted}")
        axes[0, 1].set_title("All rows")
        axes[-1, 0].set_xlabel("row")


def _plot_episodes(data: Dataset, return_axis: Any, length_axis: Any) -> None:
    lengths, returns = compute_episode_lengths(data), compute_episode_returns(data)
    episodes = np.arange(0, len(lengths), -(-len(lengths) // MAX_POINTS))
    is_terminated = data.terminals[np.cumsum(lengths) - 1][episodes]
    for axis, values, title in ((return_axis, returns, "Return"), (length_axis, lengths, "Length")):
        for selected, label, marker, color in (
            (episodes[~is_terminated], "truncated", ".", "0.3"),
            (episodes[is_terminated], "terminated", "x", "#b22222"),
        ):
            if len(selected):
                axis.plot(selected, values[selected], marker, color=color, markersize=4, label=label)
        axis.set(title=title, xlabel="episode")
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    length_axis.legend(loc="lower right", bbox_to_anchor=(1, 1), borderaxespad=0, handletextpad=0)


def _plot_column(
    data: Dataset, series_axis: Any, histogram_axis: Any, name: str, values: np.ndarray, color: str
) -> None:
    series, sample = values[:SERIES_ROWS], values
    if len(values) > SAMPLE_ROWS:
        sample = values[np.random.default_rng(0).integers(len(values), size=SAMPLE_ROWS)]
    minimum, maximum = float(min(sample.min(), series.min())), float(max(sample.max(), series.max()))
    margin = 0.05 * (maximum - minimum) or max(abs(maximum) / 10, 1e-3)
    limits = (minimum - margin, maximum + margin)
    boundaries = np.flatnonzero(data.terminals[: len(series) - 1] | data.truncations[: len(series) - 1]) + 0.5
    series_axis.vlines(boundaries[:200], *limits, color="0.85", linewidth=0.6)
    series_axis.plot(series, color=color, linewidth=0.7)
    series_axis.set(xlim=(0, len(series)), ylim=limits)
    series_axis.set_yticks([minimum, maximum], [f"{minimum:.4g}", f"{maximum:.4g}"], size=6)
    label = name if len(name) <= MAX_LABEL_LENGTH else f"...{name[3 - MAX_LABEL_LENGTH :]}"
    series_axis.text(-0.09, 0.5, label, transform=series_axis.transAxes, ha="right", va="center")
    counts, edges = np.histogram(sample.astype(float), np.linspace(*limits, 31))
    histogram_axis.stairs(counts, edges, orientation="horizontal", fill=True, color=color)
    histogram_axis.set_ylim(limits)
    histogram_axis.set_axis_off()
