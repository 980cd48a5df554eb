"""Record a dataset in a task's environment."""

import math
import multiprocessing
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from cppo_torch.config.collection import CollectionConfig
from cppo_torch.config.validation import validate_config
from cppo_torch.data.chunks import count_cores
from cppo_torch.data.dataset import Dataset, Spec
from cppo_torch.data.validation import check_size
from cppo_torch.errors import InputError
from cppo_torch.loading.preprocessing.task_validation import resolve_task
from cppo_torch.policies.loader import PolicySource, open_policy
from cppo_torch.simulation.stepping import DEFAULT_STEP_LIMIT, generate_steps, get_input_spec
from cppo_torch.tasks import Task, make_env

SHARD_ROW_COUNT = 64_000  # each shard has its own seed, so the data does not depend on the number of workers
MAX_ENV_COUNT = 16  # in one shard; the policy acts on them as a batch
MIN_EPISODES_PER_ENV = 4  # keeps the fraction of episodes that the end of a shard truncates small


@dataclass(frozen=True)
class Shard:
    """A range of rows that one process records."""

    task: str
    start_index: int
    row_count: int
    policy: PolicySource | None
    noise: float
    seed: int


def collect(
    task: str,
    rows: int,
    policy: PolicySource | None = None,
    seed: int = 0,
    noise: float = 0.0,
    workers: int | None = 1,
    progress: bool = False,
    max_gigabytes: float = CollectionConfig.max_gigabytes,
) -> Dataset:
    """Record exactly `rows` transitions of `policy` in the environment of `task`.

    `policy` is None for uniformly random actions, or anything that `evaluate` accepts. The other parameters are those
    of `cppo collect`. With `workers` above 1, the calling script needs an `if __name__ == "__main__"` guard.
    """
    resolved_task = resolve_task(task)
    values = {"rows": rows, "seed": seed, "noise": noise, "workers": workers, "max_gigabytes": max_gigabytes}
    config = validate_config(CollectionConfig, values)
    estimate_byte_count(task, config.rows, config.max_gigabytes)
    _build_behavior_policy(resolved_task, policy, noise, np.random.default_rng())  # fails before any process starts
    shards = [
        Shard(task, start_index, min(SHARD_ROW_COUNT, config.rows - start_index), policy, config.noise, config.seed)
        for start_index in range(0, config.rows, SHARD_ROW_COUNT)
    ]
    worker_count = 1 if callable(policy) else min(config.workers or count_cores(), len(shards))
    arrays = _allocate_arrays(resolved_task, config.rows)
    with tqdm(total=rows, unit="row", unit_scale=True, desc="collect", disable=None if progress else True) as bar:
        for shard, shard_arrays in _record_shards(shards, worker_count):
            for key, array in shard_arrays.items():
                arrays[key][shard.start_index : shard.start_index + shard.row_count] = array
            bar.update(shard.row_count)
    policy_name = "a random policy" if policy is None else "a function" if callable(policy) else policy
    return Dataset(
        **arrays,
        has_next_observation=np.ones(rows, bool),
        spec=_build_dataset_spec(resolved_task, arrays["actions"]),
        name=f"{resolved_task.name}, collected with {policy_name}",
    )


def estimate_byte_count(task: str, row_count: int, max_gigabytes: float) -> int:
    """Return the size of the arrays of `row_count` transitions. Raise an `InputError` above `max_gigabytes`."""
    byte_count = row_count * sum(array.nbytes for array in _allocate_arrays(resolve_task(task), 1).values())
    check_size(f"rows={row_count}", byte_count, max_gigabytes)
    return byte_count


def _build_dataset_spec(task: Task, actions: np.ndarray) -> Spec:
    """Return the spec of `task`, with each infinite action bound replaced by the extreme of `actions`."""
    low = np.where(np.isfinite(task.action_low), task.action_low, actions.min(axis=0))
    high = np.where(np.isfinite(task.action_high), task.action_high, actions.max(axis=0))
    return replace(
        get_input_spec(task),
        action_low=tuple(low.tolist()),
        action_high=tuple(high.tolist()),
        task=task.name,
        termination=task.termination or "neutral",
    )


def _allocate_arrays(task: Task, *shape: int) -> dict[str, Any]:
    return {
        "observations": np.empty((*shape, task.observation_size), np.float32),
        "actions": np.empty((*shape, len(task.action_low)), np.float32),
        "rewards": np.empty(shape, np.float32),
        "next_observations": np.empty((*shape, task.observation_size), np.float32),
        "terminals": np.empty(shape, bool),
        "truncations": np.empty(shape, bool),
    }


def _record_shards(shards: list[Shard], worker_count: int) -> Iterator[tuple[Shard, dict[str, np.ndarray]]]:
    """Yield each shard with its arrays, in order of completion."""
    if worker_count == 1:
        yield from ((shard, _record_shard(shard)) for shard in shards)
        return
    default_sigint = (signal.SIGINT, signal.SIG_DFL)  # on Ctrl-C, a worker exits without a traceback
    pool = ProcessPoolExecutor(worker_count, multiprocessing.get_context("spawn"), signal.signal, default_sigint)
    try:
        pending = {pool.submit(_record_shard, shard): shard for shard in shards}
        for future in as_completed(pending):
            yield pending.pop(future), future.result()
    finally:
        pool.shutdown(cancel_futures=True)


def _choose_shard_shape(row_count: int, step_limit: int) -> tuple[int, int]:
    """Return `(env_count, step_count)`. `step_count` is a multiple of `step_limit`, so full episodes stay complete."""
    episodes_per_env = max(math.ceil(row_count / (MAX_ENV_COUNT * step_limit)), MIN_EPISODES_PER_ENV)
    step_count = min(row_count, step_limit * episodes_per_env)
    return math.ceil(row_count / step_count), step_count


def _record_shard(shard: Shard) -> dict[str, np.ndarray]:
    task, rng = resolve_task(shard.task), np.random.default_rng((shard.seed, shard.start_index))
    get_actions, input_spec = _build_behavior_policy(task, shard.policy, shard.noise, rng)
    env_count, step_count = _choose_shard_shape(shard.row_count, task.step_limit or DEFAULT_STEP_LIMIT)
    arrays = _allocate_arrays(task, env_count, step_count)
    with ExitStack() as stack:
        envs = [stack.enter_context(make_env(task.name)) for _ in range(env_count)]
        steps = generate_steps(envs, [int(rng.integers(2**31)) for _ in envs], get_actions, input_spec, autoreset=True)
        for step_index, step in enumerate(islice(steps, step_count)):
            for key, array in arrays.items():
                array[:, step_index] = getattr(step, key)
    arrays["truncations"][:, -1] = True
    arrays = {key: array.reshape(-1, *array.shape[2:])[: shard.row_count] for key, array in arrays.items()}
    arrays["truncations"][-1] = True
    arrays["truncations"] &= ~arrays["terminals"]
    return arrays


def _build_behavior_policy(
    task: Task, source: PolicySource | None, noise: float, rng: np.random.Generator
) -> tuple[Callable[[np.ndarray], np.ndarray], Spec]:
    """Return a function from a batch of inputs to noisy actions within the task's bounds, and the inputs' layout."""
    low, high = np.array(task.action_low), np.array(task.action_high)
    if (source is None or noise) and not np.isfinite(high - low).all():
        raise InputError(f"the actions of {task.name} are unbounded, so policy=random and noise={noise} are undefined")
    policy = None if source is None else open_policy(source, rng)
    spec = get_input_spec(task, policy)

    discrete_indices = [0] if task.choices else list(task.integer_actions)

    def sample_discrete_actions(batch_size: int) -> np.ndarray:
        if task.choices:
            return rng.choice(task.choices, (batch_size, 1))
        bounds = low[discrete_indices].astype(int), high[discrete_indices].astype(int)
        return rng.integers(*bounds, (batch_size, len(discrete_indices)), endpoint=True)

    def get_actions(inputs: np.ndarray) -> np.ndarray:
        shape = (len(inputs), len(low))
        discrete_actions = sample_discrete_actions(len(inputs))
        if policy is None:
            actions = np.empty(shape) if task.choices else rng.uniform(low, high, shape)
        else:
            actions = policy.get_actions(inputs, spec)
            random_mask = rng.random(discrete_actions.shape) < noise if noise else False
            discrete_actions = np.where(random_mask, discrete_actions, actions[:, discrete_indices].round())
            if noise and not task.choices:
                actions += noise * (high - low) / 2 * rng.standard_normal(shape)
        actions[:, discrete_indices] = discrete_actions
        return actions.clip(low, high).astype(np.float32)

    return get_actions, spec
