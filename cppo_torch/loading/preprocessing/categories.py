"""Give every source the same category codes, and expand categorical observations to one-hot columns."""

import numpy as np

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.data.validation import check_size, check_width
from cppo_torch.errors import InputError
from cppo_torch.loading.column_names import find_matches, normalize_name
from cppo_torch.loading.raw_dataset import RawDataset, recode_categories


def encode_categories(parts: list[RawDataset], config: DatasetConfig) -> None:
    """Categories are sorted. An observation `x` becomes one column `x=category` per category; an action keeps codes."""
    names = dict.fromkeys(name for part in parts for name in part.metadata.categories)
    if not names:
        return
    for part in parts:
        if numeric := [name for name in names if name not in part.metadata.categories]:
            raise InputError(
                f"{part.name}: column {numeric[0]} is numeric here and categorical in another source; "
                f"set categorical=[{numeric[0]}] if it holds categories"
            )
    categories = {
        name: tuple(sorted({label for part in parts for label in part.metadata.categories[name]})) for name in names
    }
    columns = [
        column
        for name in parts[0].observation_names
        for column in ([f"{name}={label}" for label in categories[name]] if name in categories else [name])
    ]
    check_width(parts[0].name, "the one-hot observation", len(columns))
    check_size(parts[0].name, 16 * len(columns) * sum(map(len, parts)), config.max_gigabytes)
    for name, labels in categories.items():
        if not find_matches(config.categorical, name):
            _check_spellings(parts[0].name, name, labels)
        parts[0].add_note(f"column {name} is categorical: {', '.join(labels)}")
    for part in parts:
        part.observations = _encode_matrix(part.observations, part.observation_names, part, categories, one_hot=True)
        part.actions = _encode_matrix(part.actions, part.action_names, part, categories, one_hot=False)
        if part.next_observations is not None:
            part.next_observations = _encode_matrix(
                part.next_observations, part.observation_names, part, categories, one_hot=True
            )
        part.observation_names, part.metadata.categories = tuple(columns), categories


def _check_spellings(source_name: str, column: str, labels: tuple[str, ...]) -> None:
    """Reject two labels that differ only in letter case, accents, spacing or final punctuation."""
    spellings: dict[str, str] = {}
    for label in labels:
        if (other := spellings.setdefault(normalize_name(label).rstrip(".,;:"), label)) != label:
            raise InputError(
                f"{source_name}, column {column}: {other!r} and {label!r} look like one category; "
                f"correct the spelling, or set categorical=[{column}] if they differ"
            )


def _encode_matrix(
    values: np.ndarray, names: tuple[str, ...], raw: RawDataset, categories: dict[str, tuple[str, ...]], one_hot: bool
) -> np.ndarray:
    columns = []
    for name, column in zip(names, values.T, strict=True):
        if name in categories:
            column = recode_categories(column, raw.metadata.categories[name], categories[name])[:, None]
            if one_hot:
                column = np.where(np.isnan(column), np.nan, column == np.arange(len(categories[name])))
        columns.append(column)
    return np.column_stack(columns)
