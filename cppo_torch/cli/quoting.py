"""Add the quotes that Hydra's override grammar needs around names and paths, so that users add only the shell's."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, get_args, get_origin

from hydra.core.override_parser.types import Quote, QuotedString

from cppo_torch.config.description import Setting

# These are declared as `Any`, since Python callers also pass objects.
UNTYPED_TEXT_KEYS = ("data", "reward", "termination_function")
HYDRA_TEXT_SETTINGS = tuple(Setting(f"hydra.{mode}.dir", str, None, "") for mode in ("run", "sweep"))
QUOTED = r"""'(?:\\.|[^'\\])*'|"(?:\\.|[^"\\])*\""""
# Items that are already in Hydra's grammar: null, a quoted string, a choice sweep, or one with an escape sequence.
HYDRA_SYNTAX = re.compile(rf"null|{QUOTED}|choice\(.*\)|.*\\[ ,].*")
TOKEN = re.compile(rf"(?:^|(?<=[,\[(]))\s*(?:{QUOTED})|\\[ ,]|.", re.DOTALL)


def quote_arguments(argv: Sequence[str], settings: Sequence[Setting]) -> list[str]:
    """Return `argv` with the value of each text setting quoted. Commas and a list's brackets keep their meaning."""
    hints = {setting.key: setting.hint for setting in (*settings, *HYDRA_TEXT_SETTINGS)}
    arguments = []
    for argument in argv:
        key, separator, value = argument.partition("=")
        name = key.lstrip("+")
        types = list_member_types(hints.get(name))
        is_untyped_text = name in UNTYPED_TEXT_KEYS and Any in types
        if separator and value and (str in types or is_untyped_text):
            argument = f"{key}={quote_value(value, allow_list=is_untyped_text or list in types)}"
        arguments.append(argument)
    return arguments


def list_member_types(hint: Any) -> list[Any]:
    """Return every type that occurs in `hint`: for `list[str] | None` they include `list` and `str`."""
    return [
        get_origin(hint) or hint,
        *(member for argument in get_args(hint) for member in list_member_types(argument)),
    ]


def quote_value(value: str, *, allow_list: bool) -> str:
    if Path(value).exists():
        return quote_text(value)
    items = []
    for item in split_items(value):
        if allow_list and item.startswith("[") and item.endswith("]"):
            items.append(f"[{','.join(map(quote_text, split_items(item[1:-1])))}]")
        else:
            items.append(quote_text(item))
    return ",".join(items)


def quote_text(text: str) -> str:
    return text if HYDRA_SYNTAX.fullmatch(text) else QuotedString(text, Quote.single).with_quotes()


def split_items(text: str) -> list[str]:
    """Split `text` at the commas that are outside brackets and quotes."""
    items, depth = [""], 0
    for token in TOKEN.findall(text):
        depth = max(depth + (token in ("(", "[", "{")) - (token in (")", "]", "}")), 0)
        if token == "," and depth == 0:
            items.append("")
        else:
            items[-1] += token
    return [item.strip() for item in items if item.strip()]
