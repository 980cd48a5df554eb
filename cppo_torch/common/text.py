"""Plain text for a terminal or a spreadsheet."""

import re
from collections.abc import Mapping

FORMULA = re.compile(r"(?!-\d+(\.\d+)?\Z)'*\s*[=+\-@]")  # excludes negative numbers


def escape_formula(text: str) -> str:
    """Prefix an apostrophe to `text` if a spreadsheet would evaluate it. Distinct texts remain distinct."""
    return f"'{text}" if FORMULA.match(text) else text


def format_fields(fields: Mapping[str, str]) -> str:
    """Return one line for each label and value, with the values aligned. A value may have several lines."""
    width = max(map(len, fields), default=0) + 2
    return "\n".join(label.ljust(width) + value.replace("\n", "\n" + " " * width) for label, value in fields.items())
