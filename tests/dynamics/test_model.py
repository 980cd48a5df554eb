from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from helpers import toy
from helpers.runs import train

import cppo_torch as cppo
from cppo_torch import cli

pytestmark = pytest.mark.usefixtures("skip_training_curves")

OFFSET, SCALE = np.array([500.0, -3.0]), np.array([20.0, 0.1])


def load_scaled_dataset(**options):
    arrays = toy.arrays()
    scaled = {key: arrays[key] * SCALE + OFFSET for key in ("observations", "next_observations")}
    return cppo.load_dataset(arrays | scaled, **options)


@pytest.fixture(scope="module")
def model():
    return cppo.fit_dynamics(load_scaled_dataset(), model=toy.TINY["model"], progress=False)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    path = tmp_path_factory.mktemp("run")
    train(path, data=load_scaled_dataset(), verdict=False)
    return path


def test_simulation_matches_true_mean_and_noise(model):
    actions, states = np.sin(np.arange(10))[:, None] / 2, [np.array([0.2, -0.2])]
    for action in actions:
        states.append(toy.mean_step(states[-1], action))
    trajectory = model.simulate(states[0] * SCALE + OFFSET, actions, samples=600)
    observations = (trajectory.observations - OFFSET) / SCALE
    assert observations.shape == (600, 11, 2) and trajectory.rewards.shape == trajectory.covered.shape == (600, 10)
    np.testing.assert_allclose(observations.mean(0), states, atol=0.06)
    np.testing.assert_allclose(observations[:, 1].std(0), toy.NOISE, rtol=0.5)
    np.testing.assert_allclose(trajectory.rewards.mean(0), -np.square(np.array(states)[:-1, 0] - 0.5), atol=0.15)
    assert not len(trajectory.find_uncovered_steps())


def test_steps_beyond_the_data_are_marked(model):
    assert model.simulate(OFFSET, [0.9], steps=30).find_uncovered_steps()[-1] == 29
    assert model.simulate(OFFSET, [[0], [5], [0]]).covered.mean(0).round().tolist() == [1, 0, 1]


def test_history_functions_and_exogenous_values():
    functions = {"reward": lambda o, a, n: n[:, 1] + a[:, 0], "termination_function": lambda o, a, n: n[:, 1] > 9}
    data = cppo.load_dataset(toy.arrays(), history=2, exogenous=[1], termination="failure", **functions)
    model, inputs = cppo.fit_dynamics(data, model=toy.TINY["model"] | {"steps": 5}, progress=False), []

    def get_actions(rows):
        inputs.append(rows[0])
        return np.full(len(rows), 0.25)

    trajectory = model.simulate([0.1, 0.0], get_actions, 3, initial_action=[0.5], exogenous={1: [1, 10, 2]})
    assert inputs[0].tolist() == [0.1, 0, 0.5, 0.1, 0] and inputs[1][1:].tolist() == [1, 0.25, 0.1, 0]
    assert trajectory.rewards[0].tolist() == [1.25, 10.25, 0] and trajectory.terminated[0].tolist() == [0, 1, 1]


def test_stored_model_equals_fitted_model(model, run, tmp_path):
    model.save(tmp_path / "model.safetensors")
    expected = model.simulate(OFFSET, run, steps=3).observations
    for path in (run, tmp_path / "model.safetensors"):
        assert np.array_equal(cppo.load_dynamics(path).simulate(OFFSET, run, steps=3).observations, expected)


def test_training_with_given_model_is_bit_identical(model, run, tmp_path):
    settings = {key: value for key, value in toy.TINY.items() if key != "model"}
    result = cppo.train(cppo.CPPO(), load_scaled_dataset(), tmp_path, dynamics=model, **settings)
    assert (tmp_path / "policy.safetensors").read_bytes() == (run / "policy.safetensors").read_bytes()
    assert "model/step" not in (tmp_path / "metrics.jsonl").read_text() and result["state_error"]


def test_given_model_keeps_its_predictions_on_other_data(model, run, tmp_path):
    data = load_scaled_dataset(max_rows=300)
    rewards = np.where(np.arange(len(data)) == 0, -10, data.rewards)  # a different reward scale
    train(tmp_path, data=replace(data, rewards=rewards), dynamics=run, steps=1, verdict=False)
    expected, actual = (item.simulate(OFFSET, [0.1], 3) for item in (model, cppo.load_dynamics(tmp_path)))
    np.testing.assert_allclose(actual.observations, expected.observations)
    np.testing.assert_allclose(actual.rewards, expected.rewards, atol=1e-4)
    with pytest.raises(cppo.InputError, match="history=1, but arrays has history=2"):
        train(tmp_path / "other", data=load_scaled_dataset(history=2), dynamics=model)


def test_command_writes_plot_and_table(model, run, tmp_path, capsys):
    command = ["simulate", str(run), "observation=[500,-3]", "actions=[0.9]", "steps=20", f"out={tmp_path}"]
    assert cli.main(command) == 0 and "is the first that is not" in capsys.readouterr().out
    expected = np.median(model.simulate(OFFSET, [0.9], 20).observations[:, 1:, 0], axis=0)
    np.testing.assert_allclose(pl.read_csv(tmp_path / "simulation.csv")["observations[0]_p50"], expected)
    assert (tmp_path / "simulation.png").read_bytes()[1:4] == b"PNG" and cli.main(command) == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([0.0], [[0]]), "observation has shape"),
        (([0.0, np.nan], [[0]]), "not finite"),
        (({"observations[0]": "a", "observations[1]": 0}, [[0]]), "must hold numbers"),
        ((OFFSET, [[0, 1]]), "actions has shape"),
        ((OFFSET, np.sum), "needs steps="),
    ],
)
def test_invalid_argument_is_rejected(model, arguments, message):
    with pytest.raises(cppo.InputError, match=message):
        model.simulate(*arguments)
