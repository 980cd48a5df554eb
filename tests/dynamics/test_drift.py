import numpy as np
import pytest
import torch
from helpers import toy

import cppo_torch as cppo
from cppo_torch.dynamics.drift import estimate_drift_factor

NOISE_STD = 0.1


def build_dataset(correlation, episode_length=4000):
    """Each next observation is the action plus noise. The first feature's noise has the lag-1 `correlation`.

    The observations are independent of that noise, so that no model can predict it.
    """
    rng, row_count = np.random.default_rng(0), 4000
    noise = rng.normal(size=(row_count, 2))
    for index in range(1, row_count):
        noise[index, 0] = correlation * noise[index - 1, 0] + np.sqrt(1 - correlation**2) * noise[index, 0]
    actions = rng.uniform(-1, 1, (row_count, 1))
    spec = toy.dataset().spec
    return cppo.Dataset(
        spec=spec,
        name="correlated noise",
        observations=rng.normal(0, 0.3, (row_count, 2)).astype(np.float32),
        actions=actions.astype(np.float32),
        rewards=actions[:, 0].astype(np.float32),
        next_observations=(actions + NOISE_STD * noise).astype(np.float32),
        terminals=np.zeros(row_count, bool),
        truncations=np.arange(row_count) % episode_length == episode_length - 1,
        has_next_observation=np.ones(row_count, bool),
    )


def estimate_covariance(data, is_counter=False):
    fit, *_ = toy.fit_dynamics(data, model={"steps": 300})
    fit.dynamics.is_counter[0] = is_counter
    factor = estimate_drift_factor(fit.dynamics, fit.data)
    return (factor.T @ factor).numpy()


@pytest.mark.parametrize(("correlation", "expected"), [(0.7, 0.7), (0.0, 0.0), (-0.7, 0.0)])
def test_drift_has_the_positive_autocovariance_of_the_errors(correlation, expected):
    covariance = estimate_covariance(build_dataset(correlation))
    np.testing.assert_allclose(covariance, [[expected, 0], [0, 0]], atol=0.02, rtol=0.15)


def test_rows_of_different_episodes_are_not_paired():
    assert not estimate_covariance(build_dataset(0.7, episode_length=1)).any()


def test_counter_has_no_drift():
    assert estimate_covariance(build_dataset(0.7), is_counter=True)[0, 0] == pytest.approx(0, abs=1e-6)


def test_each_rollout_keeps_its_drift_for_a_batch(monkeypatch):
    settings = {"drift": 2.0, "jitter": 0.0, "spread": 0.0, "batch_size": 600, "mean_episode_length": None}
    learner = toy.build_learner(cppo.MLE(), build_dataset(0.7), model={"steps": 300}, rollout=settings)
    monkeypatch.setattr(torch, "randn_like", torch.zeros_like)  # the white noise
    steps, normalizer = learner.generate_rollouts().transitions, learner.data.normalizer
    errors = normalizer.denormalize_state(steps.next_state) - normalizer.denormalize_action(steps.action)
    errors = errors[:, 0].view(-1, 600) / NOISE_STD
    assert errors.mean(0).std() == pytest.approx(2 * np.sqrt(0.7), rel=0.15)
    assert errors.std(0).mean() < 0.3
