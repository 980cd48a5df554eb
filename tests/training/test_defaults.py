import numpy as np
import pytest
from helpers import toy
from helpers.runs import train

import cppo_torch as cppo
from cppo_torch.training.run import build_run_record


def resolve_settings(data, **settings):
    return build_run_record(cppo.CPPO(), data, settings)["settings"]


@pytest.mark.parametrize(
    ("episodes", "steps", "spread"), [(2, 10_000, 0.03), (200, 10_000, 0.03), (3200, 10_000, 0.0075)]
)
def test_steps_and_spread_depend_on_row_count(episodes, steps, spread):
    settings = resolve_settings(toy.dataset(episodes=episodes))
    assert (settings["steps"], settings["rollout"]["spread"]) == (steps, spread)


@pytest.mark.parametrize(("observation_size", "history", "steps"), [(2, 6, 10_000), (7, 1, 10_000), (8, 1, 6000)])
def test_steps_depend_on_column_count_without_history(observation_size, history, steps):
    arrays = toy.arrays()
    for key in ("observations", "next_observations"):
        arrays[key] = np.tile(arrays[key], 20)[:, :observation_size]
    assert resolve_settings(cppo.load_dataset(arrays, history=history))["steps"] == steps


@pytest.mark.parametrize(("ends", "foresight"), [(False, 100), (True, 200)])
def test_foresight_depends_on_terminations(ends, foresight):
    arrays = toy.arrays(episodes=2, length=1000)
    arrays["terminals"] = ends & (np.arange(2000) == 999)
    sac = resolve_settings(cppo.load_dataset(arrays, termination="failure"))["sac"]
    assert (sac["gamma"], sac["foresight"]) == (0.998, foresight)


def test_explicit_settings_override_defaults():
    settings = resolve_settings(toy.dataset(), steps=7, sac={"gamma": 0.9999}, rollout={"spread": 0})
    assert (settings["steps"], settings["rollout"]["spread"]) == (7, 0)
    assert toy.build_learner(cppo.MLE(), sac=settings["sac"]).settings.sac.discount == 0.9999


def test_foresight_limits_only_critic_discount(tmp_path):
    settings = toy.tiny(sac={"gamma": 0.99, "foresight": 10})
    learner = toy.build_learner(cppo.MLE(), **settings)
    steps = learner.generate_rollouts().transitions
    assert steps.discount.unique().tolist() == pytest.approx([0.9])
    result = cppo.train(cppo.MLE(), toy.dataset(), tmp_path, **settings)
    returns = toy.arrays()["rewards"].reshape(20, 50) @ 0.99 ** np.arange(50)
    assert result["gamma"] == 0.99 and result["behaviour_value"] == pytest.approx(returns.mean(), rel=1e-4)


@pytest.mark.parametrize(("length", "gamma"), [(20, 0.99), (400, 0.995), (3000, 0.998)])
def test_gamma_depends_on_episode_length(tmp_path, length, gamma):
    data = toy.dataset(episodes=2, length=length)
    assert train(tmp_path, cppo.BC(), data, steps=1, sac={"gamma": None})["gamma"] == gamma


@pytest.mark.parametrize(
    ("column_count", "expected"),
    [(2, (64, 64, 5, True, 500)), (40, (128, 128, 2, True, 500)), (1000, (128, 128, 2, False, 64))],
)
def test_network_and_buffer_sizes_depend_on_column_count(column_count, expected):
    arrays = toy.arrays(episodes=2)
    for key in ("observations", "next_observations"):
        arrays[key] = np.tile(arrays[key], 500)[:, :column_count]
    settings = resolve_settings(cppo.load_dataset(arrays))
    model = [settings["model"][key] for key in ("hidden_size", "newton_schulz_steps", "shortcut")]
    assert (settings["sac"]["hidden_size"], *model, settings["rollout"]["batch_size"]) == expected


@pytest.mark.parametrize(("q_reduction", "expected"), [("mean", 1), ("min", 2)])
def test_minimum_over_critics_gets_two_critics(q_reduction, expected):
    record = build_run_record(cppo.CPPO(), toy.dataset(), {"sac": {"q_reduction": q_reduction}})
    assert record["settings"]["sac"]["num_critics"] == expected


def load_wide_dataset(episodes=20, discrete=False, **options):
    arrays = toy.arrays(episodes=episodes)
    arrays |= {key: np.tile(arrays[key], 5) for key in ("observations", "next_observations")}
    return cppo.load_dataset(arrays | ({"actions": (arrays["actions"] > 0).astype(int)} if discrete else {}), **options)


@pytest.mark.parametrize(
    ("algorithm", "load_data", "expected"),
    [
        (cppo.CPPO(), load_wide_dataset, (8, 0.15)),
        (cppo.MLE(), lambda: load_wide_dataset(episodes=1), (8, 0.015)),
        (cppo.CPPO(), lambda: toy.dataset(episodes=1001), (8, 0.15)),
        (cppo.CPPO(), toy.dataset, (0, 0)),
        (cppo.MOPO(), load_wide_dataset, (0, 0)),
        (cppo.CPPO(), lambda: load_wide_dataset(discrete=True), (0, 0)),
        (cppo.CPPO(), lambda: load_wide_dataset(reward=lambda observation, *_: observation[:, 0]), (0, 0)),
    ],
)
def test_model_gradient_is_default_for_large_differentiable_systems(algorithm, load_data, expected):
    rollout = build_run_record(algorithm, load_data(), {})["settings"]["rollout"]
    assert (rollout["gradient_steps"], rollout["start_ratio"]) == expected


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, (6000, 125, 0.04)),
        ({"rollout": {"interval": 250}}, (12_000, 250, 0.02)),
        ({"extrapolate": True}, (12_000, 125, 0.04)),
        ({"rollout": {"gradient_steps": 0}}, (12_000, 250, 0.02)),
        ({"steps": 900, "rollout": {"interval": 250}, "sac": {"tau": 0}}, (900, 250, 0)),
    ],
)
def test_model_gradient_halves_default_critic_updates(settings, expected):
    resolved = resolve_settings(load_wide_dataset(), **settings)
    assert (resolved["steps"], resolved["rollout"]["interval"], resolved["sac"]["tau"]) == expected


@pytest.mark.parametrize(("terminates", "expected"), [(False, None), (True, 0.45)])
def test_extrapolate_keeps_action_noise_with_terminations(terminates, expected):
    arrays = toy.arrays(episodes=2, length=100) | {"terminals": terminates & (np.arange(200) == 99)}
    data = cppo.load_dataset(arrays, termination="failure")
    assert resolve_settings(data, extrapolate=True)["rollout"]["jitter"] == expected


@pytest.mark.parametrize(("gradient_steps", "terminal_rows", "expected"), [(8, [], 2.5), (8, [49], 0), (0, [], 0)])
def test_default_drift_needs_model_gradients_and_no_termination(gradient_steps, terminal_rows, expected):
    arrays = toy.arrays(episodes=4) | {"terminals": np.isin(np.arange(200), terminal_rows)}
    data = cppo.load_dataset(arrays, termination="failure")
    assert resolve_settings(data, rollout={"gradient_steps": gradient_steps})["rollout"]["drift"] == expected


def test_model_gradient_with_discrete_actions_is_rejected():
    with pytest.raises(cppo.InputError, match=r"rollout\.gradient_steps=4 .* the actions are discrete"):
        resolve_settings(load_wide_dataset(discrete=True), rollout={"gradient_steps": 4})
