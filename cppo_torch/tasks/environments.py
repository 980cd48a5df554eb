"""Build Gymnasium environments with flat observations and actions."""

import contextlib
import io
import warnings
from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import gymnasium as gym
import numpy as np

from cppo_torch.errors import InputError
from cppo_torch.tasks.flatten import iterate_leaves
from cppo_torch.tasks.spaces import compute_flat_bounds, compute_flat_size, unflatten_action
from cppo_torch.tasks.task import ANTMAZE_ID, Task

gym.register(ANTMAZE_ID, "cppo_torch.tasks.antmaze:AntMazeEnv")


def get_registered_ids() -> list[str]:
    return list(gym.registry)


def is_registered(env_id: str) -> bool:
    """Return whether Gymnasium knows the id. Imports gymnasium-robotics, if installed, for Minari's D4RL sets."""
    if env_id not in gym.registry and find_spec("gymnasium_robotics"):
        with contextlib.redirect_stderr(io.StringIO()):  # it prints a release notice
            import_module("gymnasium_robotics")
    return env_id in gym.registry


def describe_environment(name: str, env_id: str, kwargs: dict[str, Any]) -> Task:
    """Return a task with the sizes, bounds and step limit that the environment declares."""
    with _make_gymnasium_env(env_id, kwargs) as env:
        observation_space, action_space = env.observation_space, env.action_space
        step_limit = env.spec.max_episode_steps if env.spec else None
        try:
            env.reset(seed=0)
        except Exception as error:  # fail before training, not when the trained policy is evaluated
            raise InputError(f"task {env_id} fails at its first reset: {error!r}") from error
    low, high, is_integer = compute_flat_bounds(action_space)
    is_discrete = isinstance(action_space, gym.spaces.Discrete)
    task = Task(
        name,
        compute_flat_size(observation_space),
        tuple(low.tolist()),
        tuple(high.tolist()),
        choices=tuple(range(int(low[0]), int(high[0]) + 1)) if is_discrete else (),
        integer_actions=() if is_discrete else tuple(np.flatnonzero(is_integer).tolist()),
        step_limit=step_limit,
        env_id=env_id,
        env_kwargs=kwargs,
    )
    if isinstance(observation_space, gym.spaces.Box):
        low, high, _ = compute_flat_bounds(observation_space)
        return replace(task, observation_low=tuple(low.tolist()), observation_high=tuple(high.tolist()))
    return task


def build_environment(task: Task, kwargs: dict[str, Any]) -> gym.Env:
    env = _make_gymnasium_env(str(task.env_id), task.env_kwargs | kwargs)
    if task.d4rl_physics:
        from cppo_torch.tasks.d4rl_physics import restore_d4rl_physics

        restore_d4rl_physics(env.unwrapped, total_mass=14.0 if task.name == "halfcheetah" else None)
    elif task.legacy_margins and hasattr(env.unwrapped, "model"):  # only a MuJoCo environment has margins
        from cppo_torch.tasks.d4rl_physics import restore_legacy_margins

        restore_legacy_margins(env.unwrapped.model)
    padding = max(task.observation_size - compute_flat_size(env.observation_space), 0) if task.name == "ant" else 0
    return FlattenWrapper(env, padding)


class FlattenWrapper(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Observations as one row, followed by `padding` zeros. Actions as a row or a number, clipped to their bounds."""

    def __init__(self, env: gym.Env, padding: int = 0) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, padding=padding)
        super().__init__(env)
        space = env.observation_space
        self._padding = np.zeros(padding)
        self._is_flat = isinstance(space, gym.spaces.Box) and len(space.shape) == 1 and not padding
        if not self._is_flat:
            self.observation_space = gym.spaces.Box(-np.inf, np.inf, (compute_flat_size(space) + padding,), np.float64)
        if not isinstance(env.action_space, gym.spaces.Box | gym.spaces.Discrete):
            low, high, _ = compute_flat_bounds(env.action_space)
            self.action_space = gym.spaces.Box(low, high, dtype=np.float64)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        return self._flatten_observation(observation), info

    def step(self, action: Any) -> Any:
        observation, *outcome = self.env.step(unflatten_action(self.env.action_space, np.ravel(action)))
        return self._flatten_observation(observation), *outcome

    def _flatten_observation(self, observation: Any) -> np.ndarray:
        if self._is_flat:
            return observation
        return np.concatenate([*(np.ravel(leaf) for _, leaf in iterate_leaves(observation)), self._padding])


def _make_gymnasium_env(env_id: str, kwargs: dict[str, Any]) -> gym.Env:
    spec = gym.registry[env_id]  # passing the id would let Gymnasium import a `module:` prefix
    uses_mujoco = "mujoco" in str(spec.entry_point)
    try:
        with warnings.catch_warnings(), _suppress_mujoco_log() if uses_mujoco else contextlib.nullcontext():
            warnings.simplefilter("ignore", DeprecationWarning)  # D4RL matches v4, which Gymnasium calls out of date
            return gym.make(spec, **{"disable_env_checker": True, **kwargs})
    except Exception as error:  # a constructor may raise anything at a missing library or a wrong setting
        raise InputError(f"task {env_id} cannot be built: {error!r}") from error


@contextlib.contextmanager
def _suppress_mujoco_log() -> Iterator[None]:
    """Loading HalfCheetah warns about an old attribute, and would leave MUJOCO_LOG.TXT in the working directory."""
    import mujoco

    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda message: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(handler)
