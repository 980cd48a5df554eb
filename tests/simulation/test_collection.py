import subprocess
import sys
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import cppo_torch
from cppo_torch import InputError, load_dataset, make_env
from cppo_torch.cli import main
from cppo_torch.data.statistics import compute_episode_returns
from cppo_torch.simulation import collection
from cppo_torch.simulation.collection import collect


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_transitions_match_environment_replay():
    data, env = collect("Pendulum-v1", 1301, lambda rows: -rows[:, 2:], noise=0.1), make_env("Pendulum-v1")
    for row in range(len(data)):
        cos, sin, speed = data.observations[row].astype(float)
        env.reset()
        env.unwrapped.state = np.array([np.arctan2(sin, cos), speed])
        next_observation, reward, *_ = env.step(data.actions[row])
        assert np.allclose([*next_observation, reward], [*data.next_observations[row], data.rewards[row]], atol=1e-4)
    is_contiguous = (data.next_observations[:-1] == data.observations[1:]).all(axis=1)
    assert len(data) == 1301 and np.array_equal(is_contiguous, ~data.truncations[:-1]) and data.truncations[-1]
    assert data.episode_starts.tolist() == list(range(0, 1301, 200))
    unclipped_mask = np.abs(data.observations[:, 2]) < 1
    assert np.std(data.actions[unclipped_mask, 0] + data.observations[unclipped_mask, 2]) == pytest.approx(0.2, rel=0.1)


def test_data_depends_on_seed_and_not_on_worker_count(monkeypatch):
    monkeypatch.setattr(collection, "SHARD_ROW_COUNT", 100)
    one, two, other = (collect("CartPole-v1", 250, **options) for options in ({}, {"workers": 2}, {"seed": 1}))
    assert np.array_equal(one.observations, two.observations) and np.array_equal(one.actions, two.actions)
    assert len(np.unique(np.r_[one.observations, other.observations], axis=0)) == 500


def test_dope_policy_reaches_published_return(real_data):
    path = real_data / "dope-policies" / "halfcheetah_online_1.npz"
    assert compute_episode_returns(collect("halfcheetah", 3000, path)).mean() == pytest.approx(5686.1, rel=0.05)
    with pytest.raises(InputError, match="maps 17 observations to 6 actions, but hopper has 11 and 3"):
        collect("hopper", 10, path)


def test_trained_policy_receives_its_history():
    data = load_dataset(collect("Pendulum-v1", 1000), history=2)
    small = {"model": {"steps": 2, "hidden_size": 8}, "sac": {"hidden_size": 8}, "rollout": {"batch_size": 10}}
    cppo_torch.train(cppo_torch.CPPO(), data, out="run", steps=2, progress=False, **small)
    again = load_dataset(collect("Pendulum-v1", 300, "run"), history=2)
    assert cppo_torch.load_policy("run")(again.observations) == pytest.approx(again.actions, abs=1e-5)
    from_checkpoint = collect("Pendulum-v1", 300, max(Path("run").glob("checkpoint-*")))
    assert np.array_equal(from_checkpoint.actions, again.actions)


def test_function_reference_is_accepted():
    Path("controller.py").write_text("def act(observations):\n    return observations[:, 2] > 0\n")
    data = collect("CartPole-v1", 100, "controller.py:act")
    assert np.array_equal(data.actions[:, 0], data.observations[:, 2] > 0)


def test_invalid_discrete_action_is_rejected():
    with pytest.raises(InputError, match=r"actions\[0\]=0.5 .* one of \[0, 1\]"):
        collect("CartPole-v1", 10, lambda observations: np.full(len(observations), 0.5))


def test_collected_file_loads_without_options_and_is_not_overwritten(tmp_path, capsys):
    command = ["collect", "CartPole-v1", "rows=300", "seed=3", "out=new/a.hdf5"]
    assert main(command) == 0
    data, direct = load_dataset("new/a.hdf5"), collect("CartPole-v1", 300, seed=3)
    assert data.spec == direct.spec and np.array_equal(data.next_observations, direct.next_observations)
    before = (tmp_path / "new/a.hdf5").read_bytes()
    assert main([*command, "seed=4"]) == 1 and "already exists" in capsys.readouterr().err
    assert [file.read_bytes() for file in (tmp_path / "new").iterdir()] == [before]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("rows=0", "rows=0 must be greater than or equal to 1"),
        ("rows=10000000000", "over the limit"),
        ("policy=absent", "no such"),
        ("row=5", "unknown setting row; did you mean rows?"),
    ],
)
def test_invalid_argument_is_rejected_before_collection(argument, message, tmp_path, capsys):
    assert main(["collect", "hopper", "out=a.hdf5", argument]) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.iterdir())


def test_full_disk_is_reported_before_collection(tmp_path):
    resource = pytest.importorskip("resource")
    Path("controller.py").write_text("def act(observations):\n    raise AssertionError('collection started')\n")
    command = [sys.executable, "-m", "cppo_torch", "collect", "Pendulum-v1", "rows=1000", "out=data/a.hdf5"]
    limit_file_size = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (30_000, 30_000))
    for arguments in ([], ["policy=controller.py:act"]):
        process = subprocess.run([*command, *arguments], capture_output=True, text=True, preexec_fn=limit_file_size)
        [line] = process.stderr.splitlines()
        assert process.returncode == 1 and "data/a.hdf5 needs" in line and not list(tmp_path.glob("data/*"))


class GearboxEnv(gym.Env):
    """Its observation is the last action."""

    observation_space = gym.spaces.Box(-5, 5, (2,))
    action_space = gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.Box(-1, 1, (1,))])

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(2, np.float32), {}

    def step(self, action):
        return np.hstack(action).astype(np.float32), 0.0, False, False, {}


gym.register("Gearbox-v0", GearboxEnv, max_episode_steps=50)


@pytest.mark.parametrize(
    ("policy", "noise", "expected"),
    [(None, 0, [1 / 3] * 3), (lambda observations: np.zeros_like(observations), 0.3, [0.8, 0.1, 0.1])],
)
def test_integer_actions_are_recorded_as_applied(policy, noise, expected):
    data = collect("Gearbox-v0", 2000, policy, noise=noise)
    assert data.spec.integer_actions == (0,) and np.array_equal(data.actions, data.next_observations)
    assert np.bincount(data.actions[:, 0].astype(int)) / len(data) == pytest.approx(expected, abs=0.04)
    assert len(np.unique(data.actions[:, 1])) > 1900
