"""Separate terminations from time limits, and determine what a termination means."""

import numpy as np

from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.errors import InputError
from cppo_torch.loading.raw_dataset import RawDataset
from cppo_torch.tasks import Task
from cppo_torch.tasks.termination import never

MIN_ROWS = 10  # with fewer transitions, no reward counts as unusual


def terminate_episodes(raw: RawDataset) -> None:
    """Apply `episode_end=terminal`: every episode end of the source becomes a termination."""
    raw.terminals |= raw.episode_end if raw.interrupted is None else raw.episode_end & ~raw.interrupted


def separate_time_limits(raw: RawDataset, task: Task | None, termination: str | None) -> None:
    """Convert the terminal flags that only mark a time limit to truncations."""
    if not raw.terminals.any():
        return
    time_limits = np.flatnonzero(raw.terminals)
    if termination != "timeout" and (task is None or task.terminated is not never):
        ends = np.flatnonzero(raw.terminals | raw.truncations)
        lengths = np.diff(ends, prepend=-1)
        if task is None or (raw.truncations & ~raw.terminals)[:-1].any():
            if termination is None and len(time_limits) == len(ends) > 2 and lengths[0] > 1 and not np.ptp(lengths):
                raw.add_note(
                    f"every episode terminates at step {lengths[0]}; for a time limit, set termination=timeout"
                )
            return
        time_limits = ends[(lengths == task.step_limit) & (lengths.max() == task.step_limit) & raw.terminals[ends]]
        if task.terminated and raw.next_observations is not None:
            time_limits = time_limits[~task.terminated(raw.next_observations[time_limits])]
    elif termination in ("goal", "failure") and task:
        raise InputError(f"{raw.name}: termination={termination}, but the task {task.name} never terminates")
    raw.terminals[time_limits], raw.truncations[time_limits] = False, True
    if len(time_limits):
        raw.marks_episodes = True
        if termination != "timeout":
            raw.add_note(f"{len(time_limits):,} terminal flags are the task's time limits, and count as truncations")


def apply_termination_rule(raw: RawDataset, task: Task | None) -> None:
    """If no row is terminal, and the task can terminate, compute the flags from the stored successors."""
    if raw.terminals.any() or task is None or task.terminated is None or task.terminated is never:
        return
    if raw.next_observations is None:
        raw.add_note(
            f"no row is flagged terminal, though {task.name} can end; if a column says so, set columns.terminal"
        )
        return
    raw.terminals = task.terminated(raw.next_observations)
    if raw.terminals.any():
        raw.add_note(f"no row is flagged terminal, but {raw.terminals.sum():,} are by the rule of {task.name}")


def check_final_rewards(raw: RawDataset, drop_mask: np.ndarray) -> None:
    """Raise if the last rows in `drop_mask` [n], which have no successor, hold rewards that no other row has."""
    indices = np.flatnonzero(drop_mask if raw.interrupted is None else drop_mask & ~raw.interrupted)
    if raw.rewards is None or not len(indices):
        return
    final, others = raw.rewards[indices], raw.rewards[~drop_mask & ~raw.terminals]
    if len(others) < MIN_ROWS:
        return

    def find_outside(low: float, high: float) -> np.ndarray:
        return (final < low - (high - low) / 2) | (final > high + (high - low) / 2)

    is_unusual = find_outside(others.min(), others.max())
    if not is_unusual.any():
        is_unusual = find_outside(*np.quantile(others[:: len(others) // 10_000 | 1], [0.01, 0.99]))
        if np.count_nonzero(is_unusual) < max(3, len(final) / 4):
            return
    raise InputError(
        f"{raw.name}: {np.count_nonzero(is_unusual):,} episodes end with a reward unlike the other rows' "
        f"({raw.format_rows(indices[is_unusual])}), and a last row that is not terminal is dropped. Do episodes "
        "terminate there? Set episode_end=terminal to keep these rewards, or episode_end=truncation to drop them"
    )


def get_termination_type(task: Task | None, declared: str | None) -> str:
    return "neutral" if declared == "timeout" else declared or (task.termination if task else None) or "neutral"


def check_termination_type(raw: RawDataset, task: Task | None, config: DatasetConfig) -> str | None:
    """Return a question for the user if rewards are costs, where a policy would seek any termination by default."""
    if config.termination or raw.metadata.termination or (task and task.termination):
        return None
    can_terminate = raw.terminals.any() or config.termination_function is not None
    if not can_terminate or raw.terminals.all():  # no action changes the length of a one-step episode
        return None
    rewards = np.asarray(raw.rewards)
    if np.count_nonzero(rewards < 0) <= np.count_nonzero(rewards > 0) and rewards.sum() >= 0:
        return None
    return (
        f"rewards are mostly costs and {raw.terminals.sum():,} episodes terminate, so ending early would look good. "
        "Is a termination a goal or a failure? Set termination=goal or termination=failure "
        "(or termination=timeout if the flags mark time limits)"
    )
