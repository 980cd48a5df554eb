import gymnasium as gym
import h5py
import numpy as np
import pytest

from cppo_torch import make_env
from cppo_torch.tasks import find_task


def compute_replay_error(env, path):
    with h5py.File(path) as file:
        keys = ("observations", "actions", "next_observations", "terminals")
        rows = list(zip(*(file[key][:3000:20] for key in keys), strict=True))
    env.reset(seed=0)
    simulator, errors = env.unwrapped, []
    for observation, action, successor, terminal in rows:
        if not terminal and not np.isin(observation, (-10, 10)).any():  # a clipped velocity hides the state
            simulator.set_state(
                np.r_[0, observation[: simulator.model.nq - 1]], observation[simulator.model.nq - 1 :].astype(float)
            )
            errors.append(np.abs(simulator.step(action)[0] - successor).max())
    assert len(errors) > 50
    return np.median(errors)


@pytest.mark.parametrize("name", ["hopper", "walker2d", "halfcheetah"])
def test_corrected_environment_replays_d4rl(name, real_data):
    path = real_data / "d4rl-10k" / f"{name}-medium-v2.hdf5"
    assert compute_replay_error(make_env(name), path) < 1e-5
    assert compute_replay_error(make_env(find_task(name).env_id), path) > 1e-3


def test_masses_match_mujoco_2_1(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hopper = make_env("hopper").unwrapped
    assert isinstance(hopper, gym.envs.mujoco.MujocoEnv)
    assert hopper.model.body_mass[1:] == pytest.approx([3.534, 3.927, 2.714, 5.089], abs=1e-3)
    assert make_env("halfcheetah").unwrapped.model.body_mass.sum() == pytest.approx(14)
    assert not list(tmp_path.iterdir())
