import numpy as np
import pytest
from helpers import toy
from helpers.runs import train

import cppo_torch as cppo


def load_with_odometer(reward_weight, **changes):
    """The toy system, with a third feature that sums a positive function of the action over each episode."""
    arrays = toy.arrays(episodes=60)
    increments = 2 + arrays["actions"].reshape(60, 50)
    after = increments.cumsum(1).reshape(-1, 1)
    before = after - increments.reshape(-1, 1)
    arrays["observations"] = np.hstack([arrays["observations"], before])
    arrays["next_observations"] = np.hstack([arrays["next_observations"], after])
    arrays["rewards"] = arrays["rewards"] - reward_weight * before[:, 0]
    return cppo.load_dataset(arrays | changes, termination="failure")


@pytest.mark.parametrize(
    ("reward_weight", "terminates", "is_ignored"), [(0, False, True), (0.005, False, False), (0, True, False)]
)
def test_policy_ignores_only_features_that_affect_nothing(tmp_path, reward_weight, terminates, is_ignored):
    data = load_with_odometer(reward_weight, terminals=terminates & (np.arange(3000) == 2999))
    train(tmp_path, cppo.CPPO(), data, model={"steps": 400}, verdict=False)
    policy, row = cppo.load_policy(tmp_path), data.observations[10]
    assert (policy(row + np.eye(3)) == policy(np.tile(row, (3, 1))))[:, 0].tolist() == [False, False, is_ignored]
