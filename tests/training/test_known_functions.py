import numpy as np
import pytest
import torch
from helpers import toy
from helpers.runs import assert_same_run, call_before_checkpoint, raise_memory_error, train

import cppo_torch as cppo
from cppo_torch import cli
from cppo_torch.evaluation.offline.rollouts import ModelEpisodes
from cppo_torch.replay.known_functions import ObservationDecoder

pytestmark = pytest.mark.usefixtures("skip_training_curves")

SOURCE = "def get_reward(observations, actions, next_observations):\n    return next_observations[:, 0] * {}\n"


def get_reward(observations, actions, next_observations):
    return next_observations[:, 0] - actions[:, 0] ** 2 - 100 * (next_observations[:, 0] > 1.6)


def is_terminal(observations, actions, next_observations):
    return next_observations[:, 0] > 1.6


def test_rollouts_use_functions_beyond_logged_range():
    data = cppo.load_dataset(toy.arrays(), reward=get_reward, termination_function=is_terminal, termination="failure")
    assert data.rewards.min() > -5 and not data.terminals.any()
    learner = toy.build_learner(cppo.MLE(), data, sac={"gamma": 1e-9})
    normalizer, scale = learner.data.normalizer, learner.data.rewards
    state = normalizer.normalize_observation(torch.linspace(0, 3, 50)[:, None] * torch.tensor([1.0, 0.0]))
    with torch.no_grad():
        step, _, termination = learner.rollouts.sample_step(state, learner.agent.actor, learner.method)
    arrays = (
        None,
        normalizer.denormalize_action(step.action).numpy(),
        normalizer.denormalize_state(step.next_state).numpy(),
    )
    expected = get_reward(*arrays)
    np.testing.assert_allclose(step.reward * scale.unit + scale.failure_reward, expected, atol=1e-3)
    assert expected.min() < -90 and termination.tolist() == is_terminal(*arrays).tolist()


@pytest.mark.parametrize(("value", "expected"), [(-5.0, 0.0), (5.0, 1.0)])
def test_step_halts_only_if_failure_is_worse(value, expected):
    learner = toy.build_learner(cppo.MLE(), cppo.load_dataset(toy.arrays(), reward=get_reward), model={"steps": 2})
    weight, bias = learner.agent.target_critic.net.get_output_layer()
    weight.zero_()
    bias.fill_(value)
    learner.method.halt = lambda prediction: torch.ones_like(prediction.novelty)
    assert learner.rollouts.sample_step(torch.zeros(3, 2), learner.agent.actor, learner.method)[1].mean() == expected


def test_halting_never_increases_return():
    rewards = torch.randn(12, 200) + 0.3
    episodes = ModelEpisodes(*[torch.zeros_like(rewards)] * 3, rewards)
    returns = episodes.compute_returns(torch.rand(12, 200) ** 3)
    expected_failure = [min(0, *column.cumsum(0).tolist()) for column in rewards.T]
    np.testing.assert_allclose(episodes.compute_failure_values()[0], expected_failure, atol=1e-5)
    assert (returns <= rewards.sum(0) + 1e-5).all() and (returns >= torch.tensor(expected_failure) - 1e-5).all()


def test_offline_evaluation_charges_unlogged_penalty():
    data = cppo.load_dataset(toy.arrays(), reward=get_reward)
    judge = {"model": toy.TINY["model"], "rollouts": 10, "clone_steps": 5, "fqe_steps": 0, "progress": False}
    result = cppo.evaluate(lambda rows: np.full((len(rows), 1), 0.99), data=data, judge=judge)
    assert result["failure_value"] <= result["pessimistic_value"] <= result["mle_value"] < 50 * data.rewards.min()


def test_resume_requires_and_verifies_function(tmp_path, monkeypatch, capsys):
    for name, factor in (("correct", 1), ("changed", 2)):
        (tmp_path / f"{name}.py").write_text(SOURCE.format(factor))
    options = {"checkpoint_seconds": 0, "verdict": False}
    data = cppo.load_dataset(toy.arrays(), reward=f"{tmp_path}/correct.py:get_reward")
    train(tmp_path / "uninterrupted", data=data, **options)
    call_before_checkpoint(monkeypatch, 4, raise_memory_error)
    run = tmp_path / "interrupted"
    with pytest.raises(MemoryError):
        train(run, data=data, **options)
    assert not any(b"get_reward" in path.read_bytes() for path in run.iterdir())
    assert cli.main(["resume", str(run)]) == 1 and "pass reward= again" in capsys.readouterr().err
    with pytest.raises(cppo.InputError, match=r"reward= returns .* which stores"):
        cppo.resume(run, reward=f"{tmp_path}/changed.py:get_reward")
    assert cli.main(["resume", str(run), f"reward={tmp_path}/correct.py:get_reward"]) == 0
    assert_same_run(tmp_path / "uninterrupted", run)


def test_function_of_several_rows_is_rejected(tmp_path):
    data = cppo.load_dataset(toy.arrays(), reward=lambda observations, *_: observations[:, 0].cumsum())
    with pytest.raises(cppo.InputError, match="each row alone"):
        train(tmp_path, data=data)


def test_termination_function_must_cover_logged_terminals():
    arrays = toy.arrays()
    arrays["terminals"][49] = True
    with pytest.raises(cppo.InputError, match="termination_function is false on 1 terminal rows"):
        cppo.load_dataset(arrays, termination_function=is_terminal, termination="failure")


def test_decoder_wraps_angles_and_rounds_whole_columns():
    observations = np.column_stack([np.linspace(0.1, 6.2, 50), np.arange(50) // 10])
    arrays = {"observations": observations, "actions": np.linspace(0, 1, 50), "rewards": np.ones(50)}
    decoder = ObservationDecoder.from_dataset(cppo.load_dataset(arrays, angles=[0]))
    np.testing.assert_allclose(decoder.decode(np.array([[-1.0, 2.0001]])), [[2 * np.pi - 1, 2]])
