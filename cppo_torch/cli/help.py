"""The list of subcommands, and the help text of each."""

import shutil
import textwrap
from collections.abc import Mapping, Sequence
from importlib import import_module

from cppo_torch.common.text import format_fields
from cppo_torch.config.description import Setting

COMMANDS = {
    "train": "learn a policy from a dataset; with no arguments, run the Pendulum demo",
    "resume": "continue a run from its last checkpoint",
    "evaluate": "evaluate a policy in its environment, or offline on a dataset",
    "rank": "rank runs, checkpoints and other policies offline, under one model",
    "simulate": "sample trajectories from a run's dynamics model, with uncertainty bands",
    "export": "write a policy as ONNX or as a torch program",
    "report": "write tables and plots for all the runs in a directory",
    "dashboard": "create the wandb dashboard in a project",
    "inspect": "summarize and plot a dataset",
    "collect": "record a dataset in an environment",
    "exact": "solve a small problem exactly, with bounds on the worst-case value",
}
HELP_FLAGS = frozenset(("-h", "--help"))
COMPLETION_FLAGS = frozenset(("-sc", "--shell-completion"))
KEY_COLUMN_WIDTH = 36


class HelpRequest(Exception):
    """Raised by a subcommand that is given `--help`. `sections` maps a heading to the settings under it."""

    def __init__(self, usage: str, sections: Mapping[str, Sequence[Setting]]) -> None:
        self.usage, self.sections = usage.strip(), sections

    def format_help(self) -> str:
        blocks = [self.usage]
        for heading, settings in self.sections.items():
            blocks.append("\n".join([heading, *map(format_setting, settings)]))
        return "\n\n".join(blocks)


def format_setting(setting: Setting) -> str:
    width = min(max(shutil.get_terminal_size((120, 0)).columns, 80), 120)
    assignment = f"  {setting.key}={setting.format_default()} ".ljust(KEY_COLUMN_WIDTH)
    indent = " " * KEY_COLUMN_WIDTH
    description = setting.format_description()
    return textwrap.fill(description, width, initial_indent=assignment, subsequent_indent=indent) or assignment


def format_usage() -> str:
    commands = textwrap.indent(format_fields(COMMANDS), "  ")
    return (
        f"usage: cppo COMMAND [key=value ...]\n\n{commands}\n\n"
        "`cppo COMMAND --help` lists a command's settings, and `cppo --version` prints the version.\n"
        '`eval "$(cppo -sc install=bash)"` enables tab completion.'
    )


def describe_command(command: str) -> HelpRequest:
    """Return the usage text and the settings of `command`."""
    try:
        import_module(f"cppo_torch.cli.{command}").main(["--help"])
    except HelpRequest as request:
        return request
    raise AssertionError(f"cppo {command} ignored --help")
