import json

import h5py
import numpy as np
import pytest
from helpers.sources import save_arrays, simulate_plant

from cppo_torch import InputError, load_dataset

OBSERVATIONS, ACTIONS, REWARDS = simulate_plant(12, 5)
SUCCESSORS = OBSERVATIONS[:, 1:].reshape(-1, 2)


def test_robomimic_demos_load_in_order_with_selected_observations(tmp_path):
    with h5py.File(tmp_path / "demos.hdf5", "w") as file:
        for index, observations in enumerate(OBSERVATIONS):
            group = file.create_group(f"data/demo_{index}")
            group.update(actions=ACTIONS[index], rewards=REWARDS[index], dones=np.zeros(5), states=np.ones((5, 9)))
            for key, values in (("obs", observations[:-1]), ("next_obs", observations[1:])):
                group.update({f"{key}/arm": values, f"{key}/camera": np.zeros((5, 84, 84), np.uint8)})
    with pytest.raises(InputError, match=r"obs/camera .*images"):
        load_dataset(tmp_path / "demos.hdf5")
    data = load_dataset(tmp_path / "demos.hdf5", columns={"observations": "obs/arm"})
    assert np.array_equal(data.next_observations, SUCCESSORS) and data.truncations.sum() == 12


def test_imitation_episodes_have_one_more_observation(tmp_path):
    arrays = {"obs": OBSERVATIONS.reshape(-1, 2), "acts": ACTIONS.reshape(-1, 1), "rews": REWARDS.ravel()}
    arrays |= {"indices": np.arange(5, 60, 5), "terminal": np.arange(12) == 1}
    data = load_dataset(save_arrays(tmp_path / "rollouts.npz", arrays))
    assert np.array_equal(data.next_observations, SUCCESSORS) and np.flatnonzero(data.terminals).tolist() == [9]


def test_rllib_episodes_continue_across_batches(tmp_path):
    arrays = {"obs": OBSERVATIONS[:, :-1].reshape(-1, 2), "new_obs": SUCCESSORS, "actions": ACTIONS.ravel()}
    arrays |= {"rewards": REWARDS.ravel(), "eps_id": np.arange(60) // 5, "terminateds": np.arange(60) == 9}
    batches = [{key: values[rows].tolist() for key, values in arrays.items()} for rows in np.s_[:7, 7:]]
    path = tmp_path / "output.json"
    path.write_text("\n".join(json.dumps({"type": "SampleBatch"} | batch) for batch in batches))
    data = load_dataset(path)
    assert np.array_equal(data.next_observations, SUCCESSORS) and (data.terminals.sum(), data.truncations.sum()) == (
        1,
        11,
    )
    path.write_text(json.dumps({"type": "SampleBatch", "obs": "BCJNGGhA"}))
    with pytest.raises(InputError, match=r"line 1: .*output_compress_columns"):
        load_dataset(path)


def test_ogbench_terminals_only_end_trajectories():
    arrays = {"observations": OBSERVATIONS[:, :-1].reshape(-1, 2), "actions": ACTIONS.reshape(-1, 1)}
    arrays |= {"terminals": np.arange(60) % 5 == 4, "qpos": np.zeros((60, 3))}
    data = load_dataset(arrays, reward=lambda observations, *_: observations[:, 0])
    assert (len(data), data.terminals.sum(), data.truncations.sum()) == (48, 0, 12)


@pytest.mark.parametrize("boundaries", [{"episode_lengths": np.full(12, 5)}, {"episode_ends": np.arange(5, 61, 5)}])
def test_episode_boundaries_split_flat_arrays(boundaries):
    arrays = {"obs": OBSERVATIONS[:, :-1].reshape(-1, 2), "actions": ACTIONS.ravel(), "rewards": REWARDS.ravel()}
    assert np.array_equal(load_dataset(arrays | boundaries).next_observations, OBSERVATIONS[:, 1:-1].reshape(-1, 2))
