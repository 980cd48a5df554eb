"""List the settings of a config class, for `--help`, shell completion and the reference page."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from typing import Any, NamedTuple, get_type_hints

REQUIRED = "???"  # OmegaConf's marker of a setting without a default
BOUND_SYMBOLS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<="}


class Setting(NamedTuple):
    key: str  # dotted, as on the command line
    hint: Any
    default: Any
    description: str
    choices: tuple[str, ...] = ()
    bounds: tuple[tuple[str, float], ...] = ()

    def format_default(self) -> str:
        """Return the default in command-line syntax."""
        return self.default if isinstance(self.default, str) else json.dumps(self.default, default=str)

    def format_description(self) -> str:
        """Return the description, followed by the allowed values."""
        sentences = [self.description and self.description.removesuffix(".") + "."]
        if self.choices:
            sentences.append(f"One of: {', '.join(self.choices)}.")
        if self.bounds:
            sentences.append(f"Range: {', '.join(f'{BOUND_SYMBOLS[name]} {bound}' for name, bound in self.bounds)}.")
        if self.default == REQUIRED:
            sentences.append("Required.")
        return " ".join(filter(None, sentences))


def list_settings(config_class: type, prefix: str = "") -> list[Setting]:
    """Return the settings of `config_class` and of its nested config classes, in order of declaration."""
    settings, hints = [], get_type_hints(config_class)
    for item in fields(config_class):
        if is_dataclass(hint := hints[item.name]):
            settings += list_settings(hint, f"{prefix}{item.name}.")  # type: ignore[arg-type]
            continue
        default = item.default if item.default_factory is MISSING else item.default_factory()
        default = REQUIRED if default is MISSING else default
        constraints = item.metadata.get("choices", ()), item.metadata.get("bounds", ())
        settings.append(Setting(prefix + item.name, hint, default, item.metadata.get("description", ""), *constraints))
    return settings


def flatten_config(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the values of a nested mapping with their dotted keys, as on the command line."""
    for key, value in config.items():
        if isinstance(value, Mapping):
            yield from flatten_config(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
