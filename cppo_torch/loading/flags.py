"""Resolve the terminal and truncation flags of a source from its column names and the user's choice."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from cppo_torch.errors import InputError
from cppo_torch.loading.column_names import normalize_name

DISABLED = "none"  # the value of `columns.terminal`, `columns.truncation` or `columns.episode` that selects no column

# Each group lists normalized names. A `done` flag follows the old Gym API: it is also true at a time limit.
TERMINAL_NAMES = (
    "terminals",
    "terminal",
    "terminations",
    "termination",
    "terminated",
    "terminateds",
    "is_terminal",
    "termine",
)
DONE_NAMES = ("dones", "done", "is_done", "next.done", "dones_float")
MASK_NAMES = ("masks",)  # OGBench and JaxRL: 0 at a termination, while their other flag ends a trajectory
NOT_DONE_NAMES = ("not_done", "not_dones", "notdone", "notdones")
INVERTED_NAMES = (*MASK_NAMES, *NOT_DONE_NAMES, "mask", "discount", "discounts", "alive", "not_terminal", "nonterminal")
TIME_LIMIT_NAMES = (
    "timeouts",
    "timeout",
    "truncations",
    "truncation",
    "truncated",
    "truncateds",
    "is_truncated",
    "timelimit.truncated",
)
END_NAMES = ("episode_terminals", "is_last")  # true on every last row, terminal or not
START_NAMES = ("episode_starts", "episode_start", "is_first")

_TERMINATION_NAMES = (*MASK_NAMES, *TERMINAL_NAMES, *NOT_DONE_NAMES, *DONE_NAMES)  # in order of precedence
_TRUNCATION_NAMES = (*TIME_LIMIT_NAMES, *END_NAMES, *START_NAMES)
_TRUNCATION_PATTERN = re.compile(r"trunc|timed?_?out|time_?limit")
_TERMINATION_PATTERN = re.compile(
    r"termin(al|at)|game_?over|dones?$|(^|[_./])(done|term|finish(ed)?|end(s|ed)?|resets?|dead)($|[_./])"
)


class Flags(NamedTuple):
    terminals: np.ndarray  # [row_count] bool
    truncations: np.ndarray  # [row_count] bool; may also be true on a terminal row, which remains terminal
    terminal_column: str | None
    truncation_columns: tuple[str, ...]


def is_flag_name(column: str) -> bool:
    """Return whether `resolve_flags` reads `column` even if the user does not name it."""
    name = normalize_name(column)
    is_known = name in (*_TERMINATION_NAMES, *_TRUNCATION_NAMES, *INVERTED_NAMES)
    return is_known or bool(_TERMINATION_PATTERN.search(name) or _TRUNCATION_PATTERN.search(name))


def resolve_flags(
    source_name: str,
    columns: Sequence[str],
    read_flags: Callable[[str], np.ndarray],
    row_count: int,
    terminal: str | None = None,
    truncation: str | None = None,
    terminal_setting: str = "columns.terminal",
    truncation_setting: str = "columns.truncation",
) -> Flags:
    """Return the flags of a source whose otherwise unused columns are `columns`.

    `read_flags(column)` returns a new bool array of shape [row_count], or raises `InputError`. `terminal` and
    `truncation` are the columns that the user named, or "none"; error messages call them by the two `*_setting` names.
    A column with a standard flag name is used. One that only resembles a flag, or contradicts another, is an error.
    """
    selected = {normalize_name(column) for column in (terminal, truncation) if column}
    unused = {normalize_name(column): column for column in columns if normalize_name(column) not in selected}

    def read_column(column: str, setting: str) -> np.ndarray:
        try:
            flags = read_flags(column)
        except InputError as error:
            if column in (terminal, truncation):
                raise
            raise InputError(f"{error}; if {column} is not a flag, set {setting}={DISABLED}") from None
        name = normalize_name(column)
        if name in START_NAMES:
            return np.append(flags[1:], False)
        return ~flags if name in INVERTED_NAMES else flags

    def select_columns(choice: str | None, names: Sequence[str]) -> list[str]:
        standard = [unused[name] for name in names if name in unused]
        return standard if choice is None else [] if choice == DISABLED else [choice, *standard]

    terminal_column, *end_columns = select_columns(terminal, _TERMINATION_NAMES) or [""]
    terminals = read_column(terminal_column, terminal_setting) if terminal_column else np.zeros(row_count, bool)
    includes_time_limits = normalize_name(terminal_column) in (*DONE_NAMES, *NOT_DONE_NAMES)
    truncations = np.zeros(row_count, bool)
    truncation_columns = select_columns(truncation, () if truncation else _TRUNCATION_NAMES)
    for column in truncation_columns:
        flags = read_column(column, truncation_setting)
        truncations |= flags
        marks_time_limits = normalize_name(column) not in (*END_NAMES, *START_NAMES)
        if marks_time_limits and includes_time_limits:
            terminals &= ~flags
    for column in () if truncation else end_columns:
        flags = read_column(column, truncation_setting)
        is_settled = terminal is not None or normalize_name(terminal_column) in MASK_NAMES
        if not is_settled and (terminals & ~flags).any():
            raise InputError(
                f"{source_name}: {terminal_column} flags {terminals.sum():,} rows and {column} flags {flags.sum():,}, "
                f"and they disagree; set {terminal_setting} to the one that marks terminations, "
                f"and {truncation_setting} to the one that marks time limits"
            )
        truncations |= flags
        truncation_columns.append(column)

    for name, column in unused.items():
        is_time_limit = bool(_TRUNCATION_PATTERN.search(name))
        is_standard = name in (*_TERMINATION_NAMES, *_TRUNCATION_NAMES)
        if (truncation if is_time_limit else terminal) or is_standard or not is_flag_name(name):
            continue
        try:
            flags = read_column(column, terminal_setting)
        except InputError:
            continue  # its values are not flags
        is_accounted_for = truncations if is_time_limit and includes_time_limits else truncations | terminals
        if not flags.all() and (count := np.count_nonzero(flags & ~is_accounted_for)):
            opt_out = f"{terminal_setting}={terminal_column or DISABLED}"
            if is_time_limit:
                opt_out = f"{truncation_setting}={next(iter(truncation_columns), DISABLED)}"
            raise InputError(
                f"{source_name}: {column} looks like a flag that ends {count:,} episodes; set {terminal_setting}="
                f"{column} for terminations, {truncation_setting}={column} for time limits, or {opt_out} to ignore it"
            )
    return Flags(terminals, truncations, terminal_column or None, tuple(truncation_columns))
