import json
import shutil
import sys

import gymnasium as gym
import h5py
import numpy as np
import pytest

from cppo_torch import InputError, load_dataset, make_env
from cppo_torch.tasks import find_task

DOOR = "minari/D4RL/door/human-v2"


class NestedEnv(gym.Env):
    """Observations count the steps, in a nested space whose keys are not in order."""

    box = gym.spaces.Box(-99, 99, (2,))
    observation_space = gym.spaces.Dict([("z", box), ("a", gym.spaces.Tuple([gym.spaces.Discrete(9), box]))])
    action_space = gym.spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        self.count = -1
        return self.step(0)[0], {}

    def step(self, action):
        self.count += 1
        row = np.float32([10, 20]) + self.count
        return {"z": row, "a": (self.count, -row)}, float(action), self.count == 3, False, {}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("storage", ["hdf5", "arrow", "parquet"])
def test_layout_matches_the_environment(storage, monkeypatch):
    minari = pytest.importorskip("minari")
    pytest.importorskip("pyarrow")
    monkeypatch.setitem(gym.registry, "Nested-v0", gym.envs.registration.EnvSpec("Nested-v0", f"{__name__}:NestedEnv"))
    rows = np.float32([10, 20]) + np.arange(4, dtype=np.float32)[:, None]
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations={"z": rows, "a": (np.arange(4), -rows)},
            actions=np.array([0, 1, 1]),
            rewards=[float(index)] * 3,
            terminations=[False, False, True],
            truncations=[False] * 3,
        )
        for index in range(12)
    ]
    minari.create_dataset_from_buffers(
        "own/nested-v0", episodes, "Nested-v0", ref_min_score=1, ref_max_score=3, data_format=storage
    )
    data = load_dataset("own/nested-v0")
    env = make_env(data.spec.task)
    observed = np.array([env.reset()[0], *(env.step(0)[0] for _ in range(3))])
    assert np.array_equal(data.observations[:3], observed[:3]) and np.array_equal(
        data.next_observations[:3], observed[1:]
    )
    assert (
        data.rewards[::3].tolist() == list(range(12)) and data.has_next_observation.all() and data.terminals.sum() == 12
    )
    assert (data.spec.choices, find_task(data.spec.task).score(2)) == ((0, 1, 2), 50)


def test_official_dataset_loads_by_id_and_by_path(real_data, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(real_data / "minari"))
    with h5py.File(real_data / DOOR / "data/main_data.hdf5") as file:
        successor = np.concatenate([file[f"episode_{index}/observations"][1:] for index in range(25)])
    for source in ("D4RL/door/human-v2", real_data / DOOR, real_data / DOOR / "data/main_data.hdf5"):
        data = load_dataset(source)
        assert np.array_equal(data.next_observations, successor) and data.truncations.sum() == 25
        assert data.spec.action_high == (1,) * 28


def test_metadata_imports_no_module_and_errors_name_the_episode(real_data, tmp_path, monkeypatch):
    directory = shutil.copytree(real_data / DOOR / "data", tmp_path / "data", copy_function=shutil.copyfile)
    (tmp_path / "plugin.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    metadata = {"env_spec": json.dumps({"id": "plugin:Door-v0", "entry_point": "plugin:Door"})}
    (directory / "metadata.json").write_text(json.dumps(metadata))
    data = load_dataset(directory)
    assert data.spec.task is None and "no score" in data.notes[0] and "plugin" not in sys.modules
    with h5py.File(directory / "main_data.hdf5", "r+") as file:
        file["episode_11/actions"][4, 2] = np.nan
    with pytest.raises(InputError, match=r"episode_11, row 4, column actions\[2\]"):
        load_dataset(directory)


def write_minari_dataset(observation_space, observations, action_space, actions):
    minari = pytest.importorskip("minari")
    episode = minari.data_collector.EpisodeBuffer(
        observations=observations, actions=actions, rewards=[1.0] * 3, terminations=[False] * 3, truncations=[False] * 3
    )
    minari.create_dataset_from_buffers(
        "own/spaces-v0", [episode], observation_space=observation_space, action_space=action_space
    )
    return "own/spaces-v0"


BOX, SENSOR = gym.spaces.Box(-9, 9, (2,)), np.arange(8, dtype=np.float32).reshape(4, 2)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("space", "actions", "integer_actions", "high"),
    [
        (gym.spaces.MultiDiscrete([3, 5]), np.ones((3, 2), int), (0, 1), (2, 4)),
        (gym.spaces.MultiBinary(2), np.zeros((3, 2), np.int8), (0, 1), (1, 1)),
        (gym.spaces.Tuple([BOX, gym.spaces.Discrete(3)]), (SENSOR[1:], np.ones(3, int)), (2,), (9, 9, 2)),
        (gym.spaces.Dict(z=BOX, a=gym.spaces.Discrete(3)), {"z": SENSOR[1:], "a": np.ones(3, int)}, (0,), (2, 9, 9)),
    ],
)
def test_action_space_declares_integer_actions_and_bounds(space, actions, integer_actions, high):
    spec = load_dataset(write_minari_dataset(BOX, SENSOR, space, actions)).spec
    assert (spec.integer_actions, spec.action_high, spec.choices) == (integer_actions, high, ())


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_named_observations_exclude_images_and_text():
    space = gym.spaces.Dict(camera=gym.spaces.Box(0, 255, (32, 32, 3), np.uint8), goal=gym.spaces.Text(4), sensor=BOX)
    observations = {"camera": np.zeros((4, 32, 32, 3), np.uint8), "goal": ["go"] * 4, "sensor": SENSOR}
    name = write_minari_dataset(space, observations, BOX, SENSOR[1:])
    with pytest.raises(InputError, match="observations/camera holds images"):
        load_dataset(name)
    assert np.array_equal(
        load_dataset(name, columns={"observations": "observations/sensor"}).next_observations, SENSOR[1:]
    )
