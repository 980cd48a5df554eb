"""Map the text labels of states and actions to indices."""

import re
from collections.abc import Iterable, Sequence
from unicodedata import normalize

import numpy as np

INTEGRAL_FLOAT = re.compile(r"(-?\d+)[.,]0")


def encode_labels(cells: Iterable[str]) -> tuple[list[str], dict[str, int]]:
    """Return the distinct normalized labels in natural sort order, and the index of each label and each cell."""
    normalized = {cell: _normalize_label(cell) for cell in set(cells)}
    names = sorted(set(normalized.values()), key=lambda name: (re.sub(r"\d+", _pad_digits, name), name))
    codes = {name: index for index, name in enumerate(names)}
    return names, codes | {cell: codes[name] for cell, name in normalized.items()}


def get_indices(codes: dict[str, int], cells: Sequence[str]) -> np.ndarray:
    return np.fromiter(map(codes.__getitem__, cells), np.int64, len(cells))


def find_similar_labels(names: Sequence[str]) -> tuple[str, str] | None:
    """Return two labels that differ only in case, character width or a trailing period, if there are any."""
    originals: dict[str, str] = {}
    for name in names:
        if (first := originals.setdefault(normalize("NFKC", name).casefold().rstrip("."), name)) != name:
            return first, name
    return None


def _normalize_label(cell: str) -> str:
    """Convert `3.0`, as a float column stores it, to `3`, and other text to Unicode NFC."""
    return match[1] if (match := INTEGRAL_FLOAT.fullmatch(cell)) else normalize("NFC", cell)


def _pad_digits(match: re.Match[str]) -> str:
    return match[0].zfill(20)
