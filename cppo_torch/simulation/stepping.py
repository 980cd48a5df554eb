"""The loop that steps a batch of environments under one policy."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from cppo_torch.data.dataset import History, Spec, make_column_names
from cppo_torch.errors import InputError
from cppo_torch.policies.loader import PolicyAdapter
from cppo_torch.tasks import Task

DEFAULT_STEP_LIMIT = 1000  # for an environment that declares none


class BatchStep(NamedTuple):
    """One transition of each environment. Every array has the leading dimension [env_count]."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_observations: np.ndarray
    terminals: np.ndarray
    truncations: np.ndarray
    active_mask: np.ndarray  # false where the episode had already ended, and the other fields are meaningless


def get_input_spec(task: Task, policy: PolicyAdapter | None = None, history: int = 1) -> Spec:
    """Return the layout of the inputs and actions of `policy` in `task`. `history` applies if it has no spec."""
    observation_size, action_size = task.observation_size, len(task.action_low)
    if policy is None or policy.spec is None:
        observation_names = make_column_names("observations", history * (observation_size + action_size) - action_size)
        action_names = make_column_names("actions", action_size)
        return Spec(
            observation_names,
            action_names,
            task.action_low,
            task.action_high,
            task.choices,
            history=history,
            integer_actions=task.integer_actions,
        )
    if policy.spec.sizes != (observation_size, action_size):
        raise InputError(
            f"{policy.name} maps {policy.spec.sizes[0]} observations to {policy.spec.sizes[1]} actions, "
            f"but {task.name} has {observation_size} and {action_size}"
        )
    return policy.spec


def generate_steps(
    envs: Sequence[Any],
    seeds: Sequence[int],
    get_actions: Callable[[np.ndarray], np.ndarray],
    spec: Spec,
    *,
    autoreset: bool,
) -> Iterator[BatchStep]:
    """Reset `envs` with `seeds`, and yield their transitions. `get_actions` receives a batch laid out as `spec`.

    With `autoreset` the iterator is infinite. Without it, each environment runs one episode and is then no longer
    stepped, which `gymnasium.vector` does not support.
    """
    observations = np.stack([env.reset(seed=seed)[0] for env, seed in zip(envs, seeds, strict=True)])
    histories = [History(spec) for _ in envs]
    inputs = [history.push(observation) for history, observation in zip(histories, observations, strict=True)]
    active_mask = np.ones(len(envs), bool)
    while active_mask.any():
        actions = get_actions(np.array(inputs))
        rewards, terminals, truncations = np.zeros(len(envs)), *np.zeros((2, len(envs)), bool)
        step = BatchStep(observations, actions, rewards, observations.copy(), terminals, truncations, active_mask)
        observations = observations.copy()
        for index in np.flatnonzero(active_mask).tolist():
            observation, rewards[index], terminated, truncated, _ = envs[index].step(actions[index])
            step.next_observations[index], terminals[index], truncations[index] = observation, terminated, truncated
            is_reset = autoreset and (terminated or truncated)
            observations[index] = envs[index].reset()[0] if is_reset else observation
            inputs[index] = histories[index].push(observations[index], None if is_reset else actions[index])
        if not autoreset:
            active_mask = active_mask & ~(terminals | truncations)
        yield step
