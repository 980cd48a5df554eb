import numpy as np
import pytest
import torch
from helpers import toy

import cppo_torch as cppo
from cppo_torch.dynamics.sampling import sample_transition


def generate_log(seed, row_count=4000, jump_probability=0.05):
    """Features: an exact linear state, a noisy one, and a set point that is redrawn at random."""
    rng = np.random.default_rng(seed)
    actions, states = rng.uniform(-1, 1, (row_count, 1)), np.zeros((row_count + 1, 3))
    for step, (action,) in enumerate(actions):
        exact, noisy, set_point = states[step]
        set_point = rng.uniform(-2, 2) if rng.random() < jump_probability else set_point
        states[step + 1] = 0.8 * exact + 0.5 * action, 0.5 * noisy + 0.1 * rng.normal(), set_point
    return {
        "observations": states[:-1],
        "actions": actions,
        "rewards": -np.abs(states[:-1, 0] - states[:-1, 2]),
        "next_observations": states[1:],
        "terminals": np.zeros(row_count, bool),
    }


@pytest.mark.parametrize("seed", range(2))
def test_linear_feature_is_exact_and_set_point_jumps_at_its_rate(seed):
    log = generate_log(seed)
    fit = toy.fit_dynamics(cppo.load_dataset(log))[0]
    with torch.no_grad():
        step = sample_transition(fit.dynamics, fit.dynamics.predict_transition(fit.data.state, fit.data.action))
    sampled = fit.data.normalizer.denormalize_state(step.next_state).numpy()
    np.testing.assert_allclose(sampled[:, 0], log["next_observations"][:, 0], atol=1e-5)
    assert np.std(sampled[:, 1] - 0.5 * log["observations"][:, 1]) == pytest.approx(0.1, rel=0.15)
    has_jumped = (step.next_state != fit.data.state)[:, 2].numpy()
    assert has_jumped.mean() == pytest.approx(0.05, abs=0.02)
    assert np.abs(sampled[:, 2]).max() <= 2 and sampled[has_jumped, 2].std() == pytest.approx(4 / 12**0.5, rel=0.25)


def test_one_nonlinear_row_excludes_feature():
    log = generate_log(0)
    log["next_observations"] = log["next_observations"].copy()
    log["next_observations"][100, 0] += 0.1
    assert not toy.fit_dynamics(cppo.load_dataset(log), model={"steps": 3})[0].dynamics.is_linear.any()


def test_few_rows_are_not_interpolated():
    data = cppo.load_dataset(generate_log(0, row_count=20))
    assert not toy.fit_dynamics(data, model={"steps": 3})[0].dynamics.is_linear.any()


def test_exact_model_gets_no_action_noise():
    arrays = toy.arrays()
    arrays["next_observations"] = toy.mean_step(arrays["observations"], arrays["actions"])
    exact, noisy = toy.build_learner(cppo.MLE(), cppo.load_dataset(arrays)), toy.build_learner(cppo.MLE())
    action = torch.zeros(10_000, 1)
    assert not exact.rollouts.add_action_noise(action).any()
    assert noisy.rollouts.add_action_noise(action).std() == pytest.approx(0.3 / 3**0.5, rel=0.05)
