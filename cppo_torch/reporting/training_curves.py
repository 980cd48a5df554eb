"""Plot the metrics of one run."""

import math
from pathlib import Path
from typing import NamedTuple

from cppo_torch.common.plotting import shorten_count_ticks, write_figure
from cppo_torch.storage.metrics import get_step_key, read_metrics


class Panel(NamedTuple):
    title: str
    keys: tuple[str, ...]
    log_scale: bool = False  # applied only if the values span a factor of 10


PANELS = (
    Panel("Return in the environment", ("eval/return_mean",)),
    Panel("Constraint against radius", ("policy/constraint", "policy/xi"), log_scale=True),
    Panel("Lagrange multiplier", ("policy/multiplier",), log_scale=True),
    Panel("Scaled values against their bound", ("policy/value", "policy/value_max", "policy/value_bound")),
    Panel("Critic loss", ("policy/critic_loss",), log_scale=True),
    Panel("Actor loss", ("policy/actor_loss",)),
    Panel("Model error on held-out rows", ("model/held_out_error",), log_scale=True),
)


def plot_training_curves(metrics_path: Path, output_path: Path, title: str) -> None:
    rows = read_metrics(metrics_path)
    panels = [panel for panel in PANELS if any(panel.keys[0] in row for row in rows)]
    with write_figure(output_path, title, (13.5, 6)) as figure:
        for index, panel in enumerate(panels, 1):
            step_key = get_step_key(panel.keys[0])
            axes = figure.add_subplot(2, math.ceil(len(panels) / 2), index)
            axes.set(title=panel.title, xlabel=step_key.replace("/", " "))
            shorten_count_ticks(axes)
            for key in panel.keys:
                points = [(row[step_key], row[key]) for row in rows if key in row]
                axes.plot(*zip(*points, strict=True), marker="o" if len(points) < 20 else "", label=key.split("/")[1])
            if panel.log_scale and axes.dataLim.y1 > 10 * axes.dataLim.y0 > 0:
                axes.set_yscale("log")
            if len(panel.keys) > 1:
                axes.legend()
