"""What a table reader needs to know before it reads."""

from collections.abc import Sequence
from dataclasses import dataclass

from cppo_torch.loading.column_names import find_matches
from cppo_torch.loading.flags import is_flag_name


@dataclass(frozen=True)
class ReadOptions:
    """The arguments of `read_table`, with `decimal` as "." or ","."""

    text_columns: Sequence[str]
    numeric_columns: Sequence[str]
    decimal: str | None
    max_gigabytes: float
    max_rows: int | None = None
    skip_unit_rows: bool = False

    @property
    def requested_columns(self) -> list[str]:
        return [*self.text_columns, *self.numeric_columns]

    def select_indices(self, columns: Sequence[str]) -> list[int]:
        """Return the indices of the requested columns and of possible flags, or all if none is requested."""
        indices = {index for name in self.requested_columns for index in find_matches(columns, name)}
        return [index for index, name in enumerate(columns) if not indices or index in indices or is_flag_name(name)]
