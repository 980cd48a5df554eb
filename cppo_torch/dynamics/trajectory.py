"""The result of a simulation, and its plot."""

import math
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

import numpy as np

from cppo_torch.common.atomic_write import require_new_path
from cppo_torch.data.spec import Spec
from cppo_torch.errors import InputError

QUANTILES = (0.05, 0.5, 0.95)
MIN_COVERED_RATIO = 0.5  # a step counts as covered if at least this fraction of its samples is
PLOT_COLUMN_COUNT, MAX_PANEL_COUNT = 3, 48


@dataclass(frozen=True, eq=False)
class Trajectory:
    """Sampled trajectories, in the user's units. After a termination, the observation repeats and the reward is 0."""

    spec: Spec
    observations: np.ndarray  # [samples, steps + 1, observation_size], without history
    actions: np.ndarray  # [samples, steps, action_size], clipped to their bounds
    rewards: np.ndarray  # [samples, steps]
    covered: np.ndarray  # [samples, steps] bool: the data covers this step's observation and action
    terminated: np.ndarray  # [samples, steps] bool: the task has ended, at or before this step

    def compute_bands(self) -> dict[str, np.ndarray]:
        """Return the 5%, 50% and 95% quantiles, [3, steps], of each observation, each action and the reward, by name.

        An observation has one more value, the initial one.
        """
        names = (*self.spec.observation_names[: self.spec.sizes[0]], *self.spec.action_names, "reward")
        columns = (*np.moveaxis(self.observations, -1, 0), *np.moveaxis(self.actions, -1, 0), self.rewards)
        return {name: np.quantile(values, QUANTILES, axis=0) for name, values in zip(names, columns, strict=True)}

    def find_uncovered_steps(self) -> np.ndarray:
        """Return the indices of the steps at which the data does not cover most samples."""
        return np.flatnonzero(self.covered.mean(0) < MIN_COVERED_RATIO)

    def plot(self, file: str | PathLike[str], logged: np.ndarray | None = None) -> None:
        """Write the bands to a new PNG, SVG or PDF file, with any `logged` observations [steps + 1, size] over them."""
        from cppo_torch.common.plotting import write_figure

        require_new_path(path := Path(file).expanduser())
        if path.suffix.lower() not in (".png", ".svg", ".pdf"):
            raise InputError(f"{path} must end in .png, .svg or .pdf")
        bands, is_uncovered = list(self.compute_bands().items())[:MAX_PANEL_COUNT], self.find_uncovered_steps()
        limits = {index: bounds for index, *bounds in self.spec.state_limits}
        row_count = math.ceil(len(bands) / PLOT_COLUMN_COUNT)
        title = "Median and 90% band. The data does not cover the red steps"
        with write_figure(path, title, (11, 0.6 + 2.1 * row_count)) as figure:
            for index, (name, (low, median, high)) in enumerate(bands):
                axes = figure.add_subplot(row_count, PLOT_COLUMN_COUNT, index + 1, title=name, xlabel="step")
                axes.fill_between(range(len(median)), low, high, alpha=0.3, linewidth=0)
                axes.plot(median, label="model")
                spans = [(float(step), 1.0) for step in is_uncovered]
                axes.broken_barh(spans, (0, 1), transform=axes.get_xaxis_transform(), facecolor="tab:red", alpha=0.12)
                for bound in limits.get(index, ()):
                    if bound is not None:
                        axes.axhline(bound, color="gray", linestyle=":")
                if logged is not None and index < logged.shape[1]:
                    axes.plot(logged[:, index], color="black", linewidth=0.8, label="log")
                    if index == 0:
                        axes.legend()
