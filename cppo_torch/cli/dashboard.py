"""usage: cppo dashboard entity=NAME project=NAME

Save a view with the panels of curves.png in a Weights & Biases project. It needs `wandb login`.
"""

from dataclasses import dataclass

from cppo_torch.cli.arguments import parse_arguments
from cppo_torch.config.description import REQUIRED
from cppo_torch.config.validation import define_setting
from cppo_torch.errors import InputError


@dataclass
class DashboardCommand:
    entity: str = define_setting(REQUIRED, "The wandb user or team.")
    project: str = define_setting(REQUIRED, "The wandb project.")


def main(argv: list[str]) -> None:
    config = parse_arguments(DashboardCommand, argv, __doc__)
    try:
        from wandb.errors import Error

        from cppo_torch.reporting.wandb_workspace import build_workspace
    except ImportError:
        raise InputError("the dashboard needs two packages: pip install wandb wandb-workspaces") from None
    try:
        print(build_workspace(config.entity, config.project).save().url)
    except Error as error:
        raise InputError(f"wandb: {error}") from None
