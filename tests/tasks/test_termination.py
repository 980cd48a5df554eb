import numpy as np
import pytest
import torch
from helpers.sources import record_arrays

from cppo_torch import make_env
from cppo_torch.tasks import find_task

TASKS_WITH_RULES = ["hopper", "walker2d", "ant", "halfcheetah", "CartPole-v1", "Hopper-v5", "Walker2d-v5", "Ant-v5"]


@pytest.mark.parametrize("name", TASKS_WITH_RULES)
def test_rule_matches_the_environment_on_arrays_and_tensors(name):
    data, rule = record_arrays(name), find_task(name).terminated
    assert data["terminals"].any() == (name != "halfcheetah")
    assert np.array_equal(rule(data["next_observations"]), data["terminals"])
    batch = torch.tensor(data["next_observations"]).reshape(2, 500, -1)
    assert np.array_equal(rule(batch).numpy().ravel(), data["terminals"])


@pytest.mark.parametrize("name", ["hopper", "walker2d", "ant", "CartPole-v1"])
def test_nan_is_terminal(name):
    start = make_env(name).reset(seed=0)[0]
    rule, size = find_task(name).terminated, min(len(start), 27)
    assert not rule(start)
    assert rule(np.where(np.eye(size, len(start), dtype=bool), np.nan, start)).all()


@pytest.mark.parametrize("speed", [-1e6, 1e6])
def test_hopper_terminates_at_extreme_speed(speed):
    assert find_task("hopper").terminated(np.r_[1.25, np.zeros(9), speed])
