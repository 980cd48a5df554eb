"""Tab completion of every subcommand in Bash, behind Hydra's `--shell-completion` flag."""

import os
import re

from cppo_torch.cli.help import COMMANDS, describe_command
from cppo_torch.config.description import Setting
from cppo_torch.errors import InputError

SCRIPTS = {
    "install=bash": "complete -o nospace -o default -C 'cppo -sc query=bash' cppo",
    "uninstall=bash": "complete -r cppo",
}


def main(argv: list[str]) -> None:
    action = argv[0] if argv else ""
    if action == "query=bash":
        line = os.environ.get("COMP_LINE", "")[: int(os.environ.get("COMP_POINT", 0))]
        for candidate in list_candidates(re.split(r"\s+", line.lstrip())[1:] or [""]):
            print(candidate)
    elif action in SCRIPTS:
        print(SCRIPTS[action])
    else:
        raise InputError(f"--shell-completion takes {' or '.join(SCRIPTS)}, got {action!r}")


def list_candidates(arguments: list[str]) -> list[str]:
    """Return the completions of the last argument, from its `=` on if it has one. With none, Bash lists files."""
    *previous, prefix = arguments
    if not previous:
        candidates = [f"{command} " for command in COMMANDS]
    else:
        settings = list_command_settings(previous)
        if "=" in prefix:
            key, _, prefix = prefix.partition("=")
            earlier_values = prefix[: prefix.rfind(",") + 1]
            candidates = [f"{earlier_values}{value} " for value in list_values(settings.get(key))]
        else:
            candidates = [f"{key}=" for key in settings]
    return sorted(candidate for candidate in candidates if candidate.startswith(prefix))


def list_command_settings(arguments: list[str]) -> dict[str, Setting]:
    """Return the settings of the command `arguments[0]`. Of `algo.*`, only those of the selected algorithm."""
    if arguments[0] not in COMMANDS:
        return {}
    selected = [argument for argument in arguments if argument.startswith(("algo=", "preset="))] or ["algo=cppo"]
    algorithms = selected[-1].partition("=")[2].split(",")
    return {
        setting.key: setting
        for heading, settings in describe_command(arguments[0]).sections.items()
        if "algo=" not in heading or heading.partition("algo=")[2] in algorithms
        for setting in settings
    }


def list_values(setting: Setting | None) -> tuple[str, ...]:
    if setting is None:
        return ()
    return ("true", "false") if setting.hint in (bool, bool | None) else setting.choices
