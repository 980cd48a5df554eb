"""Minari datasets are scored in the physics that recorded them."""

import json
from pathlib import Path

import h5py
import mujoco
import numpy as np
import pytest

from cppo_torch import load_dataset, make_env
from cppo_torch.loading.stored_options import select_reload_options
from cppo_torch.tasks import find_task

# By Gymnasium id, 12 steps with contacts under MuJoCo 3.2.3. A row is the state, a random action and the next state.
RECORDED_STEPS = Path(__file__).with_name("mujoco-3.2.3.npz")


def load_minari_dataset(directory, env_id, sizes, **metadata):
    with h5py.File(directory / "main_data.hdf5", "w") as file:
        file["episode_0/observations"], file["episode_0/actions"] = np.zeros((4, sizes[0])), np.zeros((3, sizes[1]))
        file["episode_0/rewards"] = np.ones(3)
        file["episode_0/terminations"] = file["episode_0/truncations"] = np.zeros(3, bool)
        file["episode_0/observations"][:, 0] = 0.9
    (directory / "metadata.json").write_text(json.dumps({"env_spec": json.dumps({"id": env_id}), **metadata}))
    return load_dataset(directory)


@pytest.mark.parametrize(("env_id", "sizes"), [("Ant-v5", (105, 8)), ("Hopper-v5", (11, 3))])
@pytest.mark.parametrize("version", ["3.2.3", "3.10.0"])
def test_pinned_mujoco_version_selects_margins(tmp_path, env_id, sizes, version):
    task = load_minari_dataset(
        tmp_path, env_id, sizes, requirements=[f"mujoco=={version}", "gymnasium>=1.0.0"]
    ).spec.task
    simulator, errors = make_env(task).unwrapped, []
    state_size = simulator.model.nq + simulator.model.nv
    for row in np.load(RECORDED_STEPS)[env_id]:
        state, action, next_state = np.split(row, [state_size, -state_size])
        simulator.set_state(*np.split(state, [simulator.model.nq]))
        simulator.step(action)
        errors.append(np.abs(simulator.state_vector() - next_state).max())
    assert (np.median(errors) < 1e-3) == (version == "3.2.3")
    assert find_task(task).terminated is find_task(env_id).terminated


def test_minari_door_episode_replays_open_loop(real_data):
    pytest.importorskip("gymnasium_robotics")
    data = load_dataset(real_data / "minari" / "D4RL" / "door" / "human-v2")
    env, handle_position = make_env(data.spec.task), slice(32, 35)
    observation, simulator = env.reset(seed=0)[0], env.unwrapped
    simulator.model.body_pos[simulator.door_body_id] += (data.observations[0] - observation)[handle_position]
    mujoco.mj_forward(simulator.model, simulator.data)
    observations = [env.step(action)[0] for action in data.actions[:150]]
    assert np.abs(observations - data.next_observations[:150]).max() < 1e-3


def test_environment_that_cannot_be_built_leaves_data_unscored(tmp_path, monkeypatch):
    monkeypatch.setattr("gymnasium.envs.mujoco.hopper_v5.HopperEnv.__init__", lambda self: 1 / 0)
    data = load_minari_dataset(tmp_path, "Hopper-v5", (11, 3))
    assert data.spec.task is None and "there is no score: task Hopper-v5 cannot be built" in data.notes[0]


def test_finished_run_reloads_its_data_with_the_recorded_task(tmp_path):
    data = load_minari_dataset(tmp_path, "Hopper-v5", (11, 3))
    record = {"task": data.spec.task, "options": data.load_options}
    load_minari_dataset(tmp_path, "Hopper-v5", (11, 3), requirements=["mujoco==3.2.3"])
    assert load_dataset(tmp_path, **select_reload_options(record)).spec == data.spec
