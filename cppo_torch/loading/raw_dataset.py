"""The rows of one source, as every reader returns them."""

from collections import Counter
from dataclasses import dataclass, field, replace

import numpy as np

from cppo_torch.data.chunks import compact_rows, compare_rows
from cppo_torch.data.validation import RowLocator, locate_array_row

MAX_LISTED_ROWS = 5


@dataclass
class SourceMetadata:
    """What a source declares about itself. The user's settings and the task take precedence."""

    task: str | None = None
    termination: str | None = None
    period: float | None = None
    action_bounds: tuple[list[float], list[float]] | None = None
    discrete: bool | None = None
    integer_actions: tuple[int, ...] = ()
    angles: tuple[int, ...] = ()
    periodic: tuple[tuple[int, float], ...] = ()
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)  # the labels of each column of codes

    @property
    def cycle_lengths(self) -> dict[int, float]:
        """The period of each angle and each periodic observation, by index."""
        return dict.fromkeys(self.angles, 2 * np.pi) | dict(self.periodic)


@dataclass(eq=False)
class RawDataset:
    """Arrays with one row per step. Preprocessing modifies a RawDataset in place."""

    name: str
    observations: np.ndarray  # [n, d]
    actions: np.ndarray  # [n, a]
    terminals: np.ndarray  # [n] bool, never the caller's array
    truncations: np.ndarray  # [n] bool, never the caller's array
    observation_names: tuple[str, ...]
    action_names: tuple[str, ...]
    rewards: np.ndarray | None = None  # [n]
    next_observations: np.ndarray | None = None  # [n, d]
    has_next_observation: np.ndarray | None = None  # [n] bool, from a format that guarantees its successors
    successor_is_missing: np.ndarray | None = None  # [n] bool: `next_observations` had a missing value
    episode_labels: np.ndarray | None = None  # [n]
    times: np.ndarray | None = None  # [n] float64 seconds
    interrupted: np.ndarray | None = None  # [n] bool: truncated by a missing value or `max_rows`, not by the source
    incomplete: np.ndarray | None = None  # [n] bool: only the observation is valid, as the previous row's successor
    metadata: SourceMetadata = field(default_factory=SourceMetadata)
    reward_name: str = "rewards"
    marks_episodes: bool = False  # the source marks every episode end, time limits included
    is_ordered: bool = False  # the format guarantees that the rows of each episode are contiguous
    nan_is_missing: bool = False  # otherwise NaN is an error
    shares_memory: bool = False  # the arrays belong to the caller, and must not be modified
    locate_row: RowLocator = locate_array_row
    notes: list[str] = field(default_factory=list)
    unflagged_end_count: int = 0
    row_changes: Counter[str] = field(default_factory=Counter)  # "dropped_<reason>" and "added_<reason>"
    _joined_cache: list[np.ndarray] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.observations)

    @property
    def episode_end(self) -> np.ndarray:
        """[n] bool, true on each episode's last row."""
        episode_end = self.terminals | self.truncations
        episode_end[-1] = True
        return episode_end

    def find_joined_rows(self) -> np.ndarray:
        """Return [n] bool: whether the row's stored successor equals the observation of the following row."""
        assert self.next_observations is not None
        if not self._joined_cache:
            self._joined_cache = [np.append(compare_rows(self.next_observations[:-1], self.observations[1:]), False)]
        return self._joined_cache[0]

    def get_arrays(self) -> dict[str, np.ndarray]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    def count_bytes(self) -> int:
        return sum(array.nbytes for array in self.get_arrays().values())

    def reorder_rows(self, order: np.ndarray) -> None:
        for name, array in self.get_arrays().items():
            setattr(self, name, array[order])
        locate_row = self.locate_row
        self.locate_row, self.shares_memory = lambda index: locate_row(int(order[index])), False
        self._joined_cache = []

    def drop_rows(self, **drop_masks: np.ndarray) -> None:
        """Remove the rows of each [n] bool mask, and count each row under the first keyword whose mask has it."""
        keep_mask = np.ones(len(self), bool)
        for reason, drop_mask in drop_masks.items():
            if count := np.count_nonzero(drop_mask & keep_mask):
                self.row_changes[f"dropped_{reason}"] += int(count)
                keep_mask &= ~drop_mask
        if keep_mask.all():
            return
        for name, array in self.get_arrays().items():
            setattr(self, name, compact_rows(array, keep_mask, in_place=not self.shares_memory))
        locate_row = self.locate_row
        self.locate_row = lambda index: locate_row(int(np.flatnonzero(keep_mask)[index]))
        self.shares_memory, self._joined_cache = False, []

    def interrupt_episodes(self, mask: np.ndarray) -> None:
        """Truncate episodes at the rows of `mask` [n], and record that the source has no episode end there."""
        mask = mask & ~self.terminals & ~self.truncations
        self.interrupted = mask if self.interrupted is None else self.interrupted | mask
        self.truncations |= mask

    def add_note(self, sentence: str) -> None:
        self.notes.append(f"{self.name}: {sentence}")

    def format_rows(self, indices: np.ndarray) -> str:
        """Return the source locations of the first `indices`, for a message."""
        listed = ", ".join(self.locate_row(int(index)) for index in indices[:MAX_LISTED_ROWS])
        return listed + (", ..." if len(indices) > MAX_LISTED_ROWS else "")


def concatenate_raw_datasets(name: str, parts: list[RawDataset]) -> RawDataset:
    """Return the rows of `parts` in order. This empties them: each array is freed as soon as it is copied."""
    combined = replace(
        parts[0],
        name=name,
        locate_row=locate_array_row,
        shares_memory=False,
        _joined_cache=[],
        notes=[note for part in parts for note in part.notes],
        unflagged_end_count=sum(part.unflagged_end_count for part in parts),
        row_changes=sum((part.row_changes for part in parts), Counter()),
    )
    for key in combined.get_arrays():
        setattr(combined, key, np.concatenate([getattr(part, key) for part in parts]))
        for part in parts:
            setattr(part, key, None)
    return combined


def recode_categories(codes: np.ndarray, labels: tuple[str, ...], new_labels: tuple[str, ...]) -> np.ndarray:
    """Convert `codes` [n] from indices into `labels` to indices into `new_labels`. NaN remains NaN."""
    new_codes = np.array([*map(new_labels.index, labels), np.nan])
    return new_codes[np.nan_to_num(codes, nan=-1).astype(int)]
