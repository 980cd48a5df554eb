import gymnasium as gym
import numpy as np
import pytest

from cppo_torch import load_dataset, make_env
from cppo_torch.tasks import find_task


def test_ant_observations_are_padded():
    observation = make_env("ant").reset(seed=0)[0]
    assert observation.shape == (111,) and observation[:27].all() and not observation[27:].any()


class EchoEnv(gym.Env):
    """Returns each action in `info`."""

    observation_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), 0.0, False, False, {"action": action}


@pytest.mark.parametrize(
    ("space", "integer_actions", "high", "expected"),
    [
        (gym.spaces.MultiDiscrete([3, 4], start=[0, 1]), (0, 1), (2, 4), [1, 4]),
        (gym.spaces.MultiBinary(2), (0, 1), (1, 1), [1, 1]),
        (gym.spaces.Tuple([gym.spaces.Box(-1, 1), gym.spaces.Discrete(3)]), (1,), (1, 2), [0.75, 2]),
        (gym.spaces.Dict([("z", gym.spaces.Discrete(3)), ("a", gym.spaces.Box(-1, 1))]), (1,), (1, 2), [0.75, 2]),
    ],
)
def test_flat_actions_become_elements_of_the_action_space(space, integer_actions, high, expected, monkeypatch):
    monkeypatch.setitem(gym.registry, "Echo-v0", gym.envs.registration.EnvSpec("Echo-v0", lambda: EchoEnv(space)))
    task, env = find_task("Echo-v0"), make_env("Echo-v0")
    env.reset()
    action = env.step(np.array([0.75, 9]))[-1]["action"]
    assert (task.integer_actions, task.action_high, task.choices) == (integer_actions, high, ())
    assert space.contains(action)
    assert np.hstack([action["a"], action["z"]] if isinstance(action, dict) else action).tolist() == expected
    arrays = {"observations": np.zeros(3), "actions": [[0.0, 1.0]] * 3, "rewards": np.ones(3)}
    assert load_dataset(arrays, "Echo-v0").spec.integer_actions == integer_actions
