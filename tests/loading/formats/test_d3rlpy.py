import h5py
import numpy as np
import pytest

from cppo_torch import load_dataset, make_env
from cppo_torch.tasks import find_task


@pytest.mark.parametrize(("name", "task"), [("pendulum", "Pendulum-v1"), ("cartpole", "CartPole-v1")])
def test_transitions_match_the_environment(name, task, real_data):
    data = load_dataset(real_data / "d3rlpy" / f"{name}_v1.1.0.h5")
    env = make_env(task)
    for row in range(700):
        state = data.observations[row].astype(float)
        env.reset()
        env.unwrapped.state = np.r_[np.arctan2(state[1], state[0]), state[2]] if name == "pendulum" else state
        successor, reward, terminated, *_ = env.step(data.actions[row])
        assert (reward, terminated) == (pytest.approx(data.rewards[row], abs=1e-4), data.terminals[row])
        clipped = abs(successor[-1]) == 8  # the file is from Pendulum-v0, which clipped the speed later in a step
        assert terminated or clipped or successor == pytest.approx(data.next_observations[row], abs=1e-4)
    assert data.spec.choices == find_task(task).choices and not data.unflagged_ends


def test_version_2_episodes_are_separate(tmp_path):
    with h5py.File(tmp_path / "dump.h5", "w") as file:
        file.update(num_episodes=2, version="2.1")
        for index in range(2):
            steps = np.arange(3.0)[:, None] + 10 * index
            file.update({f"observations_{index}_0": steps, f"observations_{index}_1": -steps})
            file.update({f"actions_{index}": steps, f"rewards_{index}": steps, f"terminated_{index}": index == 1})
    data = load_dataset(tmp_path / "dump.h5")
    assert data.rewards.tolist() == [0, 1, 10, 11, 12] and data.terminals.tolist() == [False] * 4 + [True]
    assert data.next_observations[data.has_next_observation].tolist() == [[1, -1], [2, -2], [11, -11], [12, -12]]
