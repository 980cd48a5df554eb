import numpy as np
import pytest
import torch
from helpers import toy

import cppo_torch as cppo
from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.evaluation.offline.disturbances import infer_disturbances
from cppo_torch.evaluation.offline.evaluator import OfflineEvaluator
from cppo_torch.evaluation.offline.rollouts import generate_episodes


@pytest.fixture(scope="module")
def evaluator():
    """Of the toy system, with a third column that jumps in 5% of the steps."""
    arrays, rng = toy.arrays(), np.random.default_rng(0)
    levels = (rng.normal(size=(20, 51)) * (rng.random((20, 51)) < 0.05)).cumsum(1)
    for key, column in (("observations", levels[:, :-1]), ("next_observations", levels[:, 1:])):
        arrays[key] = np.column_stack([arrays[key], column.ravel()])
    data = cppo.load_dataset(arrays)
    return OfflineEvaluator(data, toy.fit_dynamics(data)[0], OfflineEvaluationConfig(rollouts=12, clone_steps=20))


def test_logged_actions_reproduce_logged_episodes(evaluator):
    data, rows = evaluator.data, evaluator.sample.rows
    policies = [lambda state, rows: -data.action[rows], lambda state, rows: data.action[rows]]
    opposite, replayed = generate_episodes(
        policies, evaluator.dynamics, data, evaluator.return_definition, rows, evaluator.disturbances
    )
    assert evaluator.dynamics.jump_count == 1 and (opposite.state - data.state[rows]).abs().max() > 1
    torch.testing.assert_close(replayed.state, data.state[rows], atol=1e-3, rtol=0)
    returns = evaluator.denormalize_value(replayed.compute_returns())
    torch.testing.assert_close(returns, evaluator.sample.logged_returns, atol=1e-2, rtol=0)


def test_member_offset_selects_the_next_members_residual(evaluator):
    data, dynamics, rows = evaluator.data, evaluator.dynamics, evaluator.sample.rows
    noise = infer_disturbances(dynamics, data, rows, member_offset=1).noise
    for episode, indices in enumerate(rows.T):
        prediction, member = dynamics.predict_transition(data.state[indices], data.action[indices]), episode // 4 + 1
        std = prediction.std[member % 3, :, 0] / dynamics.calibration_scale[0]
        expected = (data.next_state[indices, 0] - prediction.mean[member % 3, :, 0]) / std
        torch.testing.assert_close(noise[:, episode, 0], expected, atol=1e-3, rtol=1e-3)


def test_replays_of_one_logged_episode_are_one_sample():
    data = toy.dataset(episodes=4)
    fit = toy.fit_dynamics(data, model={"steps": 3})[0]
    sample = OfflineEvaluator(data, fit, OfflineEvaluationConfig(clone_steps=1)).sample
    assert [sorted(starts) for starts in sample.rows[0].view(3, 4).tolist()] == [[0, 50, 100, 150]] * 3
    assert sample.estimate_mean(sample.logged_returns) == pytest.approx(sample.behavior_value)
