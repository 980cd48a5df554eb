"""One flat layout for nested observations and actions, shared by datasets and environments."""

from collections.abc import Iterator, Mapping
from typing import Any

TUPLE_KEY_PREFIX = "_index_"  # Minari stores a tuple as a mapping with the keys `_index_0`, `_index_1`, ...


def iterate_leaves(value: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield `(path, leaf)` for each leaf of a nested value: mappings by sorted key, and tuples in order."""
    if isinstance(value, Mapping):
        children = [(key, value[key]) for key in sorted(value, key=lambda key: (_get_tuple_index(key), key))]
    elif isinstance(value, tuple):
        children = list(enumerate(value))
    else:
        yield path, value
        return
    for key, child in children:
        yield from iterate_leaves(child, f"{path}/{key}" if path else str(key))


def _get_tuple_index(key: str) -> int:
    index = str(key).removeprefix(TUPLE_KEY_PREFIX)
    return int(index) if index != key and index.isdigit() else -1
