"""The outcomes of an offline evaluation."""

from collections.abc import Mapping
from typing import Any

OUTCOME_NAMES = ("better", "undecided", "worse")


def get_outcome_name(result: Mapping[str, Any]) -> str:
    """Return one of `OUTCOME_NAMES`. A `result` in formats 1 to 4 has no key `worse`."""
    return "better" if result["better"] else "worse" if result.get("worse") else "undecided"
