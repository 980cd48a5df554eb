"""Build a problem from a table of transitions."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from cppo_torch.errors import InputError
from cppo_torch.exact.interface import ModelClass
from cppo_torch.exact.models.tabular import Tabular, check_size
from cppo_torch.exact.problems.labels import encode_labels, find_similar_labels, get_indices
from cppo_torch.exact.problems.problem import Problem
from cppo_torch.exact.problems.rewards import RewardOptions, estimate_rewards


class Flags(Protocol):
    """The part of `cppo_torch.loading.flags.Flags` that this module uses."""

    @property
    def terminals(self) -> np.ndarray: ...
    @property
    def terminal_column(self) -> str | None: ...
    @property
    def truncation_columns(self) -> tuple[str, ...]: ...


class Table(Protocol):
    """The part of `cppo_torch.loading.tables.Table` that this module uses."""

    name: str

    def __len__(self) -> int: ...
    def has_column(self, column: str) -> bool: ...
    def build_error(self, row: int, column: str, problem: str) -> InputError: ...
    def read_number(self, column: str) -> np.ndarray: ...
    def read_integers(self, column: str) -> np.ndarray: ...
    def resolve_flags(
        self, terminal: str | None, truncation: str | None, used: Sequence[str], **settings: str
    ) -> Flags: ...
    def read_text(self, column: str) -> list[str]: ...
    def read_labels(self, column: str) -> np.ndarray: ...


class Columns(Protocol):
    """The `columns.*` settings of `cppo exact`."""

    state: str
    action: str
    reward: str
    next_state: str
    terminated: str | None
    truncated: str | None
    episode: str | None


def build_indexed_problem(table: Table, columns: Columns, model_class: ModelClass, structure: str) -> Problem:
    """The table's states and actions are indices into the arrays of `model_class`, from the file `structure`."""
    state_count, action_count = model_class.mdp.rewards.shape
    if (flags := _resolve_flags(table, columns)).terminals.any():
        raise table.build_error(
            int(flags.terminals.argmax()),
            str(flags.terminal_column),
            f"with structure={structure}, a termination must be a transition to an absorbing state of the class; "
            f"if {columns.next_state} already is that state, set columns.terminated=none",
        )

    def read_indices(column: str, size: int) -> np.ndarray:
        indices = table.read_integers(column)
        if (invalid := (indices < 0) | (indices >= size)).any():
            row = int(invalid.argmax())
            raise table.build_error(row, column, f"{indices[row]} is not an index from 0 to {size - 1}")
        return indices

    data = (
        read_indices(columns.state, state_count),
        read_indices(columns.action, action_count),
        read_indices(columns.next_state, state_count),
    )
    note = f"rewards and the initial distribution come from {structure}"
    return Problem(model_class, data, notes=(note,), user_structure=True)


def build_labeled_problem(
    table: Table, columns: Columns, gamma: float, start: Sequence[str] | None, reward_options: RewardOptions
) -> Problem:
    """Build a tabular problem whose states and actions are the table's distinct labels."""
    states, actions, next_states = map(table.read_text, (columns.state, columns.action, columns.next_state))
    flags = _resolve_flags(table, columns)
    terminated = flags.terminals
    initial_states, initial_note = _read_initial_states(table, columns, states, start)

    successors = [state for state, flag in zip(next_states, terminated.tolist(), strict=True) if not flag]
    state_names, state_codes = encode_labels([*states, *successors])
    action_names, action_codes = encode_labels(actions)
    terminal_state, shape = len(state_names), (len(state_names) + bool(terminated.any()), len(action_names))
    state_indices, action_indices = get_indices(state_codes, states), get_indices(action_codes, actions)
    next_indices = np.full(len(table), terminal_state)
    next_indices[~terminated] = get_indices(state_codes, successors)
    if successors and not np.isin(next_indices, state_indices).any():
        examples = f"{columns.next_state} has {successors[0]!r} and {columns.state} has {states[0]!r}"
        raise InputError(f"{table.name}: no next state is also a state; {examples}")
    if unknown := set(initial_states) - set(state_codes):
        raise InputError(f"{table.name}: start {min(unknown)!r} is not a state of the table")

    pairs = state_indices * shape[1] + action_indices
    rewards = _read_rewards(table, columns.reward, pairs, reward_options)
    initial = np.bincount(get_indices(state_codes, initial_states), minlength=shape[0]) / len(initial_states)
    try:
        check_size(*shape)
        estimate = estimate_rewards(pairs, rewards, shape, reward_options)
        model_class, pessimistic_class, planning_class = (
            Tabular(values, gamma, initial, terminal=range(terminal_state, shape[0]))
            for values in (estimate.means, estimate.lower_bounds, estimate.planning_rewards)
        )
    except InputError as error:
        raise InputError(f"{table.name}: {error}") from None

    notes = [f"{len(state_names):,} states and {len(action_names):,} actions; {initial_note}", _describe_flags(flags)]
    if not reward_options.known:
        notes.append("rewards are estimated: lower uses their confidence bounds, and upper their means")
    for first, second in filter(None, map(find_similar_labels, (state_names, action_names))):
        notes.append(f"{first!r} and {second!r} are similar, but are treated as distinct labels")
    data = state_indices, action_indices, next_indices
    assumptions = ("the table has every reachable state", f"no reward is below {estimate.minimum:g}")
    problem = Problem(model_class, data, None, state_names, action_names, tuple(notes), assumptions)
    if reward_options.known:
        return problem
    return problem._replace(pessimistic_class=pessimistic_class, planning_class=planning_class)


def _read_rewards(table: Table, column: str, pairs: np.ndarray, options: RewardOptions) -> np.ndarray:
    """Return the rewards [n], after checking that they do not contradict `options`."""
    rewards = table.read_number(column).astype(np.float64)
    if options.minimum is not None and rewards[row := int(rewards.argmin())] < options.minimum:
        raise table.build_error(row, column, f"{rewards[row]:g} is below reward_min={options.minimum:g}")
    if options.known:
        _, first_rows, inverse = np.unique(pairs, return_index=True, return_inverse=True)
        expected = rewards[first_rows[inverse]]
        if (differs := ~np.isclose(rewards, expected, rtol=1e-6, atol=0)).any():
            row = int(differs.argmax())
            problem = f"{rewards[row]:g} differs from {expected[row]:g}, an earlier reward of this state and action"
            raise table.build_error(row, column, f"known_rewards=true, but {problem}")
    return rewards


def _resolve_flags(table: Table, columns: Columns) -> Flags:
    used = [columns.state, columns.action, columns.reward, columns.next_state, columns.episode or "episode"]
    settings = {"terminal_setting": "columns.terminated", "truncation_setting": "columns.truncated"}
    return table.resolve_flags(columns.terminated, columns.truncated, used, **settings)


def _describe_flags(flags: Flags) -> str:
    if flags.terminal_column is None:
        return "no termination column, so no episode terminates"
    truncations = f"; time limits from {', '.join(flags.truncation_columns)}" if flags.truncation_columns else ""
    return f"{flags.terminals.sum():,} terminations from {flags.terminal_column}{truncations}"


def _read_initial_states(
    table: Table, columns: Columns, states: list[str], start: Sequence[str] | None
) -> tuple[Sequence[str], str]:
    """Return a sample of the initial distribution, and a note on its source."""
    if start:
        return start, "initial states from start="
    episode = columns.episode or "episode"
    if columns.episode or table.has_column(episode):
        first_rows = np.unique(table.read_labels(episode), return_index=True)[1]
        return [states[row] for row in first_rows], f"initial states from {len(first_rows):,} episodes"
    return states, "initial states from all rows (start= or an episode column overrides this)"
