import numpy as np
import pytest
import torch
from helpers import toy

import cppo_torch as cppo


def test_outcomes_are_clipped_to_saturated_bounds():
    arrays = toy.arrays()
    for key in ("observations", "next_observations"):
        arrays[key] = arrays[key].clip(max=[0.3, np.inf])
    fit, *_ = toy.fit_dynamics(cppo.load_dataset(arrays))
    state, reward = fit.dynamics.clip_outcome(torch.full((1, 3), 4.5))
    first, second = fit.data.normalizer.denormalize_state(state)[0]
    assert first == pytest.approx(0.3) and second > arrays["observations"][:, 1].max()
    assert reward == fit.data.reward.max()


def test_constant_action_does_not_affect_prediction():
    arrays = toy.arrays()
    arrays["actions"] = np.column_stack([arrays["actions"], np.full(1000, 3.0)])
    fit, *_ = toy.fit_dynamics(cppo.load_dataset(arrays))
    state, action = fit.data.state, fit.data.action
    pushed = fit.dynamics.predict_transition(state, action + torch.tensor([0.0, 1.0]))
    assert torch.equal(pushed.mean, fit.dynamics.predict_transition(state, action).mean)


def test_ensemble_std_is_geometric_mean():
    fit, *_ = toy.fit_dynamics(toy.dataset())
    with torch.no_grad():
        means = fit.dynamics(fit.data.state, fit.data.action)[0].numpy()
    deviation = np.sqrt(means.var(0).mean(-1))
    assert fit.dynamics.get_ensemble_std() == pytest.approx(np.exp(np.log(deviation).mean()), rel=1e-3)


def test_split_batch_matches_each_members_prediction():
    fit, *_ = toy.fit_dynamics(toy.dataset())
    state, action = fit.data.state[:12], fit.data.action[:12]
    split = fit.dynamics.predict_split_batch(state, action)
    expected = fit.dynamics.predict_transition(state, action).select_members(torch.arange(12) // 4)
    torch.testing.assert_close((split.mean[0], split.std[0]), expected)
