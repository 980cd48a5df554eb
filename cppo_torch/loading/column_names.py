"""Match the column names that a user types with those of a source."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from cppo_torch.errors import InputError

MAX_LISTED_COLUMNS = 40
_ACCENT_PATTERN = re.compile("[\u0300-\u036f]")


@lru_cache(maxsize=1 << 14)
def normalize_name(name: str) -> str:
    """Remove letter case, accents, outer spaces and NumPy's leading `#`. Spaces and hyphens become underscores."""
    plain = _ACCENT_PATTERN.sub("", unicodedata.normalize("NFKD", str(name))).strip().removeprefix("#").casefold()
    return "_".join(plain.replace("-", " ").split())


def find_matches(columns: Sequence[str], name: str) -> list[int]:
    """Return the indices of the columns named exactly `name`, or else of those with the same normalized name."""
    exact = [index for index, column in enumerate(columns) if column.strip() == name]
    return exact or [index for index, column in enumerate(columns) if normalize_name(column) == normalize_name(name)]


def find_column_index(source_name: str, columns: Sequence[str], name: str) -> int:
    matches = find_matches(columns, name)
    if not matches:
        raise InputError(f"{source_name}: no column {name!r}; its columns are {format_names(columns)}")
    if len(matches) > 1:
        raise InputError(
            f"{source_name}: columns {matches[0] + 1} and {matches[1] + 1} are both named {name!r}; rename one"
        )
    return matches[0]


def format_names(names: Sequence[str]) -> str:
    listed = ", ".join(name.strip()[:40] for name in names[:MAX_LISTED_COLUMNS]) or "none"
    return listed + (", ..." if len(names) > MAX_LISTED_COLUMNS else "")


def find_indices(source_name: str, setting: str, selected: Sequence[str], columns: Sequence[str]) -> list[int]:
    """Return the index among `columns` of each name or index in `selected`, the value of `setting`."""
    indices = []
    for name in selected:
        matches = find_matches(columns, name) or ([int(name)] if name.isdecimal() and int(name) < len(columns) else [])
        if not matches:
            raise InputError(f"{source_name}: {name!r} in {setting}= is not one of {format_names(columns)}")
        indices.append(matches[0])
    return indices
