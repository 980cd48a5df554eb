"""Select a dataset's task, and reject one that the data cannot have come from."""

from importlib import import_module

import numpy as np

from cppo_torch.errors import InputError
from cppo_torch.loading.raw_dataset import RawDataset
from cppo_torch.tasks import Task, find_task, termination

SAMPLE_ROWS = 2000


def resolve_task(name: str) -> Task:
    """Return the task that the user typed. Only here may `module:Env-v0` import the module that registers it."""
    module, colon, env_id = name.partition(":")
    if colon and "{" not in module:
        try:
            import_module(module)
        except (ImportError, ValueError) as error:
            raise InputError(f"task {name}: cannot import {module!r} ({error})") from None
        name = env_id
    return find_task(name)


def find_declared_task(parts: list[RawDataset]) -> Task | None:
    """Return the task that the sources declare, if it is available."""
    names = sorted({str(raw.metadata.task) for raw in parts if raw.metadata.task})
    if len(names) > 1:
        raise InputError(f"the sources come from different tasks ({', '.join(names)}); choose one with task=")
    try:
        return find_task(names[0]) if names else None
    except InputError as error:
        parts[0].add_note(f"training continues without its environment, so there is no score: {error}")
        return None


def check_task_match(raw: RawDataset, task: Task) -> None:
    if reason := _describe_mismatch(raw, task):
        advice = "; task=none trains without it" if raw.metadata.task == task.name else ""
        raise InputError(f"{raw.name} does not match the task {task.name}: {reason}{advice}")


def _describe_mismatch(raw: RawDataset, task: Task) -> str | None:
    for kind, size, expected_size in (
        ("observations", raw.observations.shape[1], task.observation_size),
        ("actions", raw.actions.shape[1], len(task.action_low)),
    ):
        if size != expected_size:
            return f"its {kind} have {size} columns, and the task's have {expected_size}"
    rows = np.unique(np.linspace(0, len(raw) - 1, SAMPLE_ROWS).astype(int))
    observations, actions = raw.observations[rows], raw.actions[rows]
    if task.terminated and (is_terminal := task.terminated(observations)).mean() > 0.5:
        return f"by the task's rule, most rows come after the episode's end ({raw.format_rows(rows[is_terminal])})"
    if task.name.lower().startswith("halfcheetah") and not termination.is_walker2d_terminal(observations).any():
        return "the torso is always at Walker2d's height"  # the two have the same sizes
    for values, names, low, high in (
        (observations, raw.observation_names, task.observation_low, task.observation_high),
        (actions, raw.action_names, task.action_low, task.action_high),
    ):
        if low and not (task.choices and values is actions):
            span = np.subtract(high, low)
            is_outside = (values < low - span / 2) | (values > high + span / 2)
            column = int(is_outside.mean(axis=0).argmax())
            if is_outside[:, column].mean() > 0.4:
                return (
                    f"column {names[column]} is often far outside {low[column]:g} to {high[column]:g} "
                    f"({raw.format_rows(rows[is_outside[:, column]])}); its units may not be the task's"
                )
    return None
