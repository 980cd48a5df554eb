"""Sources for the loader's tests, and views of what it returns."""

from functools import cache

import h5py
import numpy as np
import polars as pl

from cppo_torch import collect

COLUMNS = {"observations": ["x"], "actions": ["u"], "reward": "r", "time": "t"}
ARRAY_COLUMNS = {
    "observations": ["observations"],
    "actions": ["actions"],
    "reward": "rewards",
    "truncation": "timeouts",
}
collect_once = cache(collect)


def record_arrays(task, row_count=1000):
    """Return a new dict of true transitions under random actions, in D4RL's layout."""
    data = collect_once(task, row_count)
    keys = ("observations", "actions", "rewards", "next_observations", "terminals")
    return {key: np.array(getattr(data, key)) for key in keys} | {"timeouts": data.truncations.copy()}


def simulate_plant(episode_count=4, step_count=50, seed=0):
    """Return observations [episodes, steps + 1, 2], actions [episodes, steps, 1] and rewards of a slow linear plant."""
    rng = np.random.default_rng(seed)
    actions = rng.uniform(-1, 1, (episode_count, step_count, 1))
    observations = np.empty((episode_count, step_count + 1, 2))
    observations[:, 0] = rng.uniform(1, 5, (episode_count, 2))
    for step in range(step_count):
        observations[:, step + 1] = 0.995 * observations[:, step] + [0.05, -0.03] * actions[:, step]
    return observations, actions, actions[..., 0] + 2


def convert_to_qlearning_dataset(arrays, keep_time_limits=False):
    """Return `arrays` as `d4rl.qlearning_dataset` would, with the following row as every successor."""
    rows = np.flatnonzero(~arrays["timeouts"][:-1] | keep_time_limits)
    selected = {key: arrays[key][rows] for key in ("observations", "actions", "rewards", "terminals")}
    return selected | {"next_observations": arrays["observations"][rows + 1]}


def save_arrays(path, arrays):
    if path.suffix == ".npz":
        np.savez(path, **arrays)
    elif path.suffix == ".parquet":
        pl.DataFrame(arrays).write_parquet(path)
    else:
        with h5py.File(path, "w") as file:
            file.update(arrays)
    return path


def make_log(times, **columns):
    """Return a frame for `COLUMNS`. By default x is the time, and u and r are the row index."""
    indices, times = np.arange(len(times), dtype=float), np.array(times, float)
    return pl.DataFrame({"t": times, "x": times, "u": indices, "r": indices} | columns)


def get_steps(data):
    """Return the first observation column before and after each transition."""
    return list(zip(data.observations[:, 0].tolist(), data.next_observations[:, 0].tolist(), strict=True))


def get_transition_set(data):
    """Return the (observation, action, next observation) rows that would reach the dynamics fit."""
    fields = data if isinstance(data, dict) else vars(data)
    table = np.hstack([fields[key] for key in ("observations", "actions", "next_observations")])
    return set(map(tuple, table[fields.get("has_next_observation", slice(None))].astype(np.float32).tolist()))
