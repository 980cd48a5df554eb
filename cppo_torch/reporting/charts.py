"""Plot the charts of a report."""

import io
import json
import math
import textwrap
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from cppo_torch.common.plotting import PLOT_STYLE, shorten_count_ticks
from cppo_torch.reporting.formats import format_cell
from cppo_torch.reporting.grouping import group_runs
from cppo_torch.reporting.records import Run
from cppo_torch.reporting.statistics import compute_performance_profile, group_comparable_scores

MAX_COLUMN_COUNT = 3
PANEL_WIDTH, PANEL_HEIGHT, MIN_FIGURE_WIDTH = 4.0, 3.2, 7.0  # inches
CHARACTERS_PER_INCH = 10  # a lower bound at the style's font size
LineStyles = dict[str, dict[str, Any]]  # by method


class Chart(NamedTuple):
    title: str
    note: str
    svg: bytes


def plot_charts(runs: list[Run]) -> list[Chart]:
    """Return the charts for which `runs` have data."""
    styles = {
        method: {"color": f"C{index % 10}", "linestyle": ("-", "--", ":")[index // 10 % 3]}
        for index, method in enumerate(sorted({run.method for run in runs}))
    }
    plotters = plot_learning_curves, plot_wall_time_curves, plot_profiles
    with rc_context(PLOT_STYLE):
        return [chart for plot_chart in plotters if (chart := plot_chart(runs, styles))]


def plot_learning_curves(runs: list[Run], styles: LineStyles) -> Chart | None:
    figure = Figure()
    for axes, key, dataset_runs in add_dataset_panels(figure, runs, "policy updates"):
        for method, seed_runs in group_runs(dataset_runs, lambda run: run.method).items():
            updates, values = align_curves(seed_runs, key)
            mean = values.mean(0)
            axes.plot(updates, mean, marker="o", markersize=4, markevery=[-1], **styles[method])
            if len(seed_runs) > 1:
                std = values.std(0, ddof=1)
                axes.fill_between(updates, mean - std, mean + std, color=styles[method]["color"], alpha=0.2, lw=0)
    note = "The mean over the finished seeds, with a band of one standard deviation."
    return render_chart("Learning curves", note, figure, styles)


def align_curves(runs: list[Run], key: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the update counts [point] that all runs cover, and each run's `key` interpolated there [run, point]."""
    curves = [np.array([(row["policy/update"], row[key]) for row in run.evaluations]).T for run in runs]
    updates = np.unique(np.concatenate([curve[0] for curve in curves]))
    updates = updates[updates >= max(curve[0, 0] for curve in curves)]
    return updates, np.array([np.interp(updates, *curve) for curve in curves])


def plot_wall_time_curves(runs: list[Run], styles: LineStyles) -> Chart | None:
    figure = Figure()
    runs_by_model = group_runs(runs, get_model_identity)
    for axes, key, dataset_runs in add_dataset_panels(figure, runs, "seconds"):
        for run in dataset_runs:
            fit_seconds = max(other.fit_seconds or 0 for other in runs_by_model[get_model_identity(run)])
            saved_seconds = fit_seconds - (run.fit_seconds or 0) if run.has_cached_fit else 0
            points = [(row["seconds"] + saved_seconds, row[key]) for row in run.evaluations]
            axes.plot(*zip(*points, strict=True), marker="o", markersize=4, markevery=[-1], lw=1, **styles[run.method])
    note = "One line for each run. A cached model fit counts with the time that it took in another run of this report."
    return render_chart("Score against wall time", note, figure, styles)


def get_model_identity(run: Run) -> str:
    """Return a key that is equal for runs that share a cached model fit."""
    model_settings = {key: value for key, value in run.settings.items() if key.startswith("model.")}
    return json.dumps([run.data_hash, run.seed, model_settings], sort_keys=True)


def plot_profiles(runs: list[Run], styles: LineStyles) -> Chart | None:
    if not (scores := group_comparable_scores(runs)):
        return None
    pooled = np.concatenate([stratum for strata in scores.values() for stratum in strata])
    thresholds = np.linspace(min(0, pooled.min()) - 1, pooled.max() + 1, 300)
    figure = Figure(figsize=(MIN_FIGURE_WIDTH, PANEL_HEIGHT))
    axes = figure.add_subplot(xlabel="score", ylabel="fraction of runs with a higher score")
    for method, strata in scores.items():
        axes.plot(thresholds, compute_performance_profile(strata, thresholds), **styles[method])
    return render_chart("Performance profiles", "Higher is better at every score.", figure, styles)


def add_dataset_panels(figure: Figure, runs: list[Run], xlabel: str) -> Iterator[tuple[Axes, str, list[Run]]]:
    """Yield a new panel for each dataset that has evaluations, with the metric to plot and the dataset's runs."""
    datasets = group_runs((run for run in runs if run.evaluations), lambda run: run.dataset)
    column_count, row_count = min(MAX_COLUMN_COUNT, len(datasets)), math.ceil(len(datasets) / MAX_COLUMN_COUNT)
    figure.set_size_inches(max(PANEL_WIDTH * column_count, MIN_FIGURE_WIDTH), PANEL_HEIGHT * row_count)
    for index, (dataset, dataset_runs) in enumerate(datasets.items(), 1):
        is_scored = all("eval/score" in run.evaluations[0] for run in dataset_runs)
        axes = figure.add_subplot(row_count, column_count, index, xlabel=xlabel)
        axes.set(title=wrap_label(dataset, PANEL_WIDTH - 0.5), ylabel="score" if is_scored else "return")
        shorten_count_ticks(axes)
        yield axes, "eval/score" if is_scored else "eval/return_mean", dataset_runs


def wrap_label(label: str, width_inches: float) -> str:
    return textwrap.fill(format_cell(label), int(width_inches * CHARACTERS_PER_INCH))


def render_chart(title: str, note: str, figure: Figure, styles: LineStyles) -> Chart | None:
    """Add a legend below the panels, enlarging `figure` by its height. Return None if there is no panel."""
    if not figure.axes:
        return None
    width, height = figure.get_size_inches()
    labels = [wrap_label(method, width) for method in styles]
    entry_width = max(map(len, labels)) / CHARACTERS_PER_INCH + 0.7  # with the line sample and the padding
    handles = [Line2D([], [], **style) for style in styles.values()]
    legend = figure.legend(handles, labels, loc="outside lower center", ncols=max(int(width / entry_width), 1))
    figure.set_figheight(height + legend.get_window_extent().height / figure.dpi)
    buffer = io.BytesIO()
    figure.savefig(buffer, format="svg")
    return Chart(title, note, buffer.getvalue())
