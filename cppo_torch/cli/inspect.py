"""`cppo inspect`: summarize and plot a dataset."""

from dataclasses import dataclass
from pathlib import Path

from cppo_torch.cli.arguments import parse_arguments
from cppo_torch.common.atomic_write import require_new_path
from cppo_torch.common.output_paths import choose_output_path
from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.config.validation import define_setting
from cppo_torch.errors import InputError

USAGE = """
usage: cppo inspect DATA [key=value ...]

Load DATA as `cppo train` would. Print the rows read, kept and dropped, its episodes, returns, ranges and constant
columns, suggest column roles, say if it lacks excitation, and plot it.

  cppo inspect hopper-medium-v2
  cppo inspect logs.csv columns.observations=[a,b] columns.actions=[u] columns.reward=r
"""


@dataclass
class InspectConfig(DatasetConfig):
    picture: str | None = define_setting(
        None, "The plot's PNG, SVG or PDF file, or `none`; by default a new PNG file in the working directory"
    )


def main(argv: list[str]) -> None:
    config = parse_arguments(InspectConfig, argv, USAGE, "data")
    from cppo_torch.loading.pipeline import build_dataset
    from cppo_torch.reporting.dataset_summary import format_summary

    plot_path = _resolve_plot_path(config)
    data = build_dataset(config, for_training=False)
    print(format_summary(data), flush=True)
    if plot_path:
        from cppo_torch.reporting.dataset_plot import plot_dataset

        plot_dataset(data, plot_path)
        print(f"picture: {plot_path}")


def _resolve_plot_path(config: InspectConfig) -> Path | None:
    if config.picture == "none":
        return None
    if config.picture is None:
        return choose_output_path(".", Path(config.data).stem if isinstance(config.data, str) else "data", ".png")
    path = Path(config.picture).expanduser()
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InputError(f"picture={config.picture} must end in .png, .svg or .pdf, or be none")
    require_new_path(path)
    return path
