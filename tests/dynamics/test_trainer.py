from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import toy
from helpers.terminations import make_terminating_dataset

import cppo_torch as cppo
from cppo_torch.dynamics.trainer import sample_holdout_mask
from cppo_torch.evaluation.offline.model_diagnostics import compute_model_diagnostics


@pytest.mark.parametrize("rows", [10, 57, 10_000])
def test_holdout_mask_selects_blocks_with_next_observations(rows):
    known = torch.arange(rows) % 9 != 0
    holdout_mask = sample_holdout_mask(known, 0.05)
    assert 0 < holdout_mask.sum() < known.sum() and not (holdout_mask & ~known).any()
    if rows == 10_000:
        assert holdout_mask.sum() == pytest.approx(0.05 * known.sum().item(), rel=0.1)
        assert holdout_mask[known].int().diff().abs().sum() <= 2 * 18


def test_fit_recovers_mean_and_std():
    fit, *_ = toy.fit_dynamics(toy.dataset(episodes=60), model={"steps": 450, "hidden_size": 32})
    fresh = toy.arrays(seed=1)
    normalizer = fit.data.normalizer
    state, action = (
        normalizer.normalize_observation(torch.tensor(fresh["observations"])),
        normalizer.normalize_action(torch.tensor(fresh["actions"])),
    )
    with torch.no_grad():
        prediction = fit.dynamics.predict_transition(state, action)
    mean = normalizer.denormalize_state(prediction.mean.mean(0)[:, :2]).numpy()
    std = (prediction.std.mean(0)[:, :2] * normalizer.std).numpy()
    assert (np.std(mean - toy.mean_step(fresh["observations"], fresh["actions"]), 0) < 0.3 * toy.NOISE).all()
    np.testing.assert_allclose(np.median(std, 0), toy.NOISE, rtol=0.2)
    assert fit.dynamics.predict_transition(state + 6, action).novelty.mean() > prediction.novelty.mean() + 2


def test_calibration_corrects_overconfident_std():
    fit, *_ = toy.fit_dynamics(toy.dataset(episodes=60))
    net, data, rows = fit.dynamics.net, fit.data, fit.holdout_mask
    with torch.no_grad():
        net.split_parameters(net.flat_parameters)[-1][..., 3:6] -= 3
        fit.calibrate_std()
        prediction = fit.dynamics.predict_transition(data.state[rows], data.action[rows])
    errors = (prediction.mean[..., :2] - data.next_state[rows]) / prediction.std[..., :2]
    torch.testing.assert_close((errors.abs() < 1.645).float().mean((0, 1)), torch.full((2,), 0.9), atol=0.01, rtol=0)


def test_holdout_rows_are_used_only_in_refit(monkeypatch):
    seen = []
    monkeypatch.setattr(
        toy.DynamicsTrainer,
        "take_gradient_step",
        lambda fit, _, rows: seen.append(fit.holdout_mask[rows].any()) or torch.zeros(()),
    )
    fit, *_ = toy.fit_dynamics(toy.dataset())
    assert not any(seen[: fit.refit_start]) and any(seen[fit.refit_start :])


def test_termination_is_learned_and_reset_states_are_ignored():
    fit, *_ = toy.fit_dynamics(make_terminating_dataset(), model={"steps": 450, "hidden_size": 32})
    arrays, data = toy.arrays(episodes=60), fit.data
    with torch.no_grad():
        prediction = fit.dynamics.predict_transition(data.state, data.action)
    assert ((prediction.termination_probability > 0.5) == data.terminal).float().mean() > 0.98
    mean = data.normalizer.denormalize_state(prediction.mean.mean(0)[:, :2]).numpy()
    assert abs(mean - arrays["next_observations"])[data.terminal].mean() < 0.2


def test_reward_paid_only_at_termination_is_learned():
    data = make_terminating_dataset("goal")
    fit, *_ = toy.fit_dynamics(replace(data, rewards=data.terminals.astype(float)), model={"steps": 300})
    with torch.no_grad():
        predicted = fit.dynamics.predict_transition(fit.data.state, fit.data.action).mean[..., -1].mean(0)
    goal_reward = fit.data.reward.max()
    assert predicted[fit.data.terminal].mean() > 0.5 * goal_reward > 5 * predicted[~fit.data.terminal].mean()


@pytest.mark.parametrize("extra_columns", ["constant", "history"])
def test_trivial_columns_do_not_reduce_model_error(extra_columns):
    def compute_errors(data):
        fit, *_ = toy.fit_dynamics(data, model={"steps": 300, "holdout_ratio": 0.3})
        diagnostics = compute_model_diagnostics(fit.get_holdout_model(), fit.data, fit.holdout_mask)
        return float(fit.holdout_mse), diagnostics["state_error"]["1"]

    arrays = toy.arrays(episodes=60)
    if extra_columns == "constant":
        arrays |= {key: np.pad(arrays[key], ((0, 0), (0, 9))) for key in ("observations", "next_observations")}
    extended = cppo.load_dataset(arrays, history=4 if extra_columns == "history" else 1)
    assert compute_errors(extended) == pytest.approx(compute_errors(toy.dataset(episodes=60)), rel=0.35)
