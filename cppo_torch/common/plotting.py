"""The style of every plot, and a context manager that saves one."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, LogFormatter, LogFormatterMathtext, MaxNLocator

from cppo_torch.common.atomic_write import write_atomically

PLOT_STYLE: Any = {
    "text.parse_math": False,  # labels hold users' column names, which may contain `$`
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
}
MAX_TITLE_LENGTH = 70


def shorten_count_ticks(axes: Axes) -> None:
    """Label the x-axis with a few short counts, such as 5k and 1.5M, which do not overlap in a narrow panel."""
    axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
    axes.xaxis.set_major_formatter(lambda value, _: EngFormatter(sep="")(value) if value >= 1000 else f"{value:g}")


def use_plain_log_ticks(figure: Figure) -> None:
    """Replace the default labels of log axes, which are math text and so would be drawn as source code."""
    for axis in (axis for axes in figure.axes for axis in (axes.xaxis, axes.yaxis)):
        if isinstance(axis.get_major_formatter(), LogFormatterMathtext):
            axis.set_major_formatter("{x:g}")
        if isinstance(axis.get_minor_formatter(), LogFormatterMathtext):
            axis.set_minor_formatter(LogFormatter())


@contextmanager
def write_figure(path: Path, title: str, size: tuple[float, float]) -> Iterator[Figure]:
    """Yield a figure of `size` inches in `PLOT_STYLE`, then save it atomically in the format of `path`'s suffix."""
    with rc_context(PLOT_STYLE), write_atomically(path) as temporary_path:
        figure = Figure(figsize=size)
        figure.suptitle(title if len(title) <= MAX_TITLE_LENGTH else f"...{title[3 - MAX_TITLE_LENGTH :]}")
        yield figure
        use_plain_log_ticks(figure)
        figure.savefig(temporary_path, format=path.suffix.removeprefix(".").lower())
