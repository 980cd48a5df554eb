"""Print the reference page, from the config classes and the public Python API.

python scripts/generate_reference.py > docs/reference.md
"""

import inspect
import re
import sys
from annotationlib import Format
from collections.abc import Iterator, Sequence
from dataclasses import is_dataclass
from types import ModuleType
from typing import Any

import cppo_torch
from cppo_torch import exact
from cppo_torch.cli.help import COMMANDS, describe_command
from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.config.description import REQUIRED, Setting, list_settings
from cppo_torch.config.evaluation import OfflineEvaluationConfig

INTRODUCTION = """# Reference

`python scripts/generate_reference.py > docs/reference.md` generates this page. `cppo COMMAND --help` prints the same
settings. In Python they are keywords, and a group takes a dict: `sac.tau=0.01` is `sac={"tau": 0.01}`."""
SHARED_SECTIONS = {
    "Data settings": list_settings(DatasetConfig),
    "Offline evaluation settings": list_settings(OfflineEvaluationConfig, "judge."),
}


def format_link(heading: str, label: str) -> str:
    return f"[{label}](#{heading.lower().replace(' ', '-').replace('.', '')})"


def format_table(settings: Sequence[Setting]) -> str:
    lines = ["| Key | Default | Description |", "|---|---|---|"]
    for setting in settings:
        default = "" if setting.default == REQUIRED else f"`{setting.format_default()}`"
        description = re.sub(r"([|*])", r"\\\1", setting.format_description())
        lines.append(f"| `{setting.key}` | {default} | {description} |")
    return "\n".join(lines)


def generate_command_blocks(command: str) -> Iterator[str]:
    description = describe_command(command)
    yield f"## cppo {command}\n\n```text\n{description.usage}\n```"
    for index, (heading, settings) in enumerate(description.sections.items()):
        if index:
            yield f"### {heading}"
        for shared_heading, shared_settings in SHARED_SECTIONS.items():
            if all(setting in settings for setting in shared_settings):
                yield f"It takes the {format_link(shared_heading, shared_heading.lower())}."
                settings = [setting for setting in settings if setting not in shared_settings]
        yield format_table(settings)


def format_signature(name: str, member: Any) -> str:
    """Return the call signature of `member`, without annotations."""
    signature = inspect.signature(member, annotation_format=Format.STRING)
    parameters = [item.replace(annotation=item.empty) for key, item in signature.parameters.items() if key != "self"]
    return name + str(inspect.Signature(parameters))


def format_member(name: str, member: Any) -> str:
    docstring = inspect.getdoc(member) or ""
    if is_dataclass(member) and docstring.startswith(f"{member.__name__}("):
        docstring = ""  # dataclasses generate one from the signature
    is_exception = inspect.isclass(member) and issubclass(member, Exception)
    return f"```text\n{name if is_exception else format_signature(name, member)}\n```\n\n{docstring}".strip()


def generate_api_blocks(module: ModuleType) -> Iterator[str]:
    yield f"## {module.__name__}"
    for name in sorted(module.__all__, key=lambda name: (name[0].isupper(), name)):
        if callable(member := getattr(module, name)):
            yield f"### {name}\n\n{format_member(name, member)}"


def generate_blocks() -> Iterator[str]:
    yield INTRODUCTION
    links = [format_link(f"cppo {command}", command) for command in COMMANDS]
    yield f"Commands: {', '.join(links)}."
    yield f"Python: {', '.join(format_link(module.__name__, module.__name__) for module in (cppo_torch, exact))}."
    for command in COMMANDS:
        yield from generate_command_blocks(command)
    for heading, settings in SHARED_SECTIONS.items():
        yield f"## {heading}\n\n{format_table(settings)}"
    for module in (cppo_torch, exact):
        yield from generate_api_blocks(module)


if __name__ == "__main__":
    sys.stdout.buffer.write("\n\n".join(generate_blocks()).encode() + b"\n")
