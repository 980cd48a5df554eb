import math

import numpy as np
import pytest
import torch
from helpers import toy
from helpers.terminations import make_terminating_dataset

import cppo_torch as cppo
from cppo_torch.config.training import DynamicsConfig
from cppo_torch.replay import offline_buffer


def test_truncation_bootstraps_and_termination_does_not():
    data = make_terminating_dataset()
    learner = toy.build_learner(cppo.MLE(), data)
    _, discount = learner.data.compute_step_rewards(
        torch.arange(len(data)), torch.zeros(len(data)), learner.settings.sac.gamma
    )
    assert (discount[data.terminals] == 0).all()
    assert (discount[data.truncations & ~data.terminals] == learner.settings.sac.gamma).all()


@pytest.mark.parametrize("favour", [0.0, 0.5, 2.0])
def test_return_bias_oversamples_high_returns(favour):
    arrays = toy.arrays(episodes=2, length=500)
    arrays["rewards"] = np.repeat([1.0, 0.0], 500)
    data = offline_buffer.OfflineBuffer(
        cppo.load_dataset(arrays), torch.device("cpu"), DynamicsConfig(early_step_weight=0)
    )
    fraction = (data.sample_indices(100_000, return_bias=favour) < 500).float().mean()
    assert fraction == pytest.approx(1 / (1 + math.exp(-favour / 2)), abs=0.01)


@pytest.mark.parametrize(("episodes", "length"), [(1, 10_000), (3, 3000), (10, 1000), (100, 100), (1000, 10)])
def test_early_rows_have_bounded_weight_for_any_episode_length(episodes, length):
    data = offline_buffer.OfflineBuffer(toy.dataset(episodes=episodes, length=length), "cpu", DynamicsConfig())
    is_early = data.sample_indices(200_000) % length < 30
    weight = is_early.float().mean() / min(30 / length, 1)
    assert 1 <= weight < 8.5
