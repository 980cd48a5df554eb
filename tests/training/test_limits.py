import numpy as np
import pytest
import torch
from helpers import toy
from helpers.runs import assert_same_run, call_before_checkpoint, raise_memory_error, train

import cppo_torch as cppo
from cppo_torch import cli

pytestmark = pytest.mark.usefixtures("skip_training_curves")


def run_control_loop(policy, step_count=40):
    """Return the states, [steps, episodes, 2], in the toy system."""
    rng, history = np.random.default_rng(0), cppo.History(policy.spec)
    states, actions = [rng.normal(0, 0.1, (50, 2))], [None]
    for _ in range(step_count):
        actions.append(policy(history.push(states[-1], actions[-1])))
        states.append(toy.mean_step(states[-1], actions[-1]) + toy.NOISE * rng.normal(size=(50, 2)))
    return np.array(states[1:])


def test_policy_stays_within_state_limit(tmp_path):
    data = cppo.load_dataset(toy.arrays(), state_limits={0: (None, 0.2)})  # the reward peaks at 0.5
    rates = {}
    for name, dataset in {"limited": data, "unlimited": toy.dataset()}.items():
        train(tmp_path / name, cppo.MLE(), dataset, steps=240, sac={"gamma": 0.8}, verdict=False)
        rates[name] = (run_control_loop(cppo.load_policy(tmp_path / name))[5:, :, 0] > 0.2).mean()
    assert rates["limited"] < 0.01 and rates["unlimited"] > 0.5
    judge = {"model": toy.TINY["model"], "rollouts": 10, "clone_steps": 5, "fqe_steps": 0, "progress": False}
    assert cppo.evaluate(lambda rows: np.full(len(rows), 0.5), data=data, judge=judge)["violation_rate"] > 0.9


@pytest.mark.parametrize("is_integer", [False, True])
def test_action_change_is_exact(tmp_path, is_integer):
    arrays = toy.arrays()
    arrays["actions"] = (arrays["actions"] * 50).round(0 if is_integer else 3)
    data = cppo.load_dataset(arrays, max_action_change={0: 2.5}, integer_actions=[0] * is_integer)
    train(tmp_path, cppo.BC(), data, steps=2)
    policy, rows = cppo.load_policy(tmp_path), np.random.default_rng(0).uniform(-49, 49, (2000, 5))
    policy.network.actor.net.flat_parameters.mul_(100)  # saturate the actor
    rows[:, 2] = rows[:, 2].round() if is_integer else rows[:, 2]
    changes = np.abs(policy(rows.astype(np.float32))[:, 0] - rows[:, 2])
    assert changes.max() <= 2.5 and changes.max() == pytest.approx(2 if is_integer else 2.5, abs=1e-4)
    first_action = policy(cppo.History(policy.spec, initial_action=[40]).push([0.0, 0.0]))
    assert abs(first_action[0] - 40) <= 2.5


def test_rollouts_respect_action_change():
    data = cppo.load_dataset(toy.arrays(), max_action_change={0: 0.1})
    learner = toy.build_learner(cppo.MLE(), data, model={"steps": 10}, rollout={"jitter": 0.0})
    steps, normalizer = learner.generate_rollouts().transitions, learner.data.normalizer
    actions = normalizer.denormalize_action(steps.action)
    assert 0.05 < (actions - normalizer.denormalize_state(steps.state)[:, 2:3]).abs().max() < 0.1001
    torch.testing.assert_close(actions, normalizer.denormalize_state(steps.next_state)[:, 2:3], atol=1e-4, rtol=0)


def test_resume_with_limits_is_bit_identical(tmp_path, monkeypatch, capsys):
    np.savez(tmp_path / "log.npz", **toy.arrays())
    arguments = toy.overrides(data=tmp_path / "log.npz", out=tmp_path / "command")
    assert cli.main(["train", "state_limits={0:[null,0.2]}", "max_action_change={0:0.5}", *arguments]) == 0
    assert "exceeded in an estimated" in capsys.readouterr().out
    data = cppo.load_dataset(toy.arrays(), state_limits={0: (None, 0.2)}, max_action_change={0: 0.5})
    call_before_checkpoint(monkeypatch, 4, raise_memory_error)
    with pytest.raises(MemoryError):
        train(tmp_path / "python", data=data, checkpoint_seconds=0, verdict=False)
    cppo.resume(tmp_path / "python")
    assert_same_run(tmp_path / "command", tmp_path / "python")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"state_limits": {0: (5, None)}}, "no row satisfies"),
        ({"state_limits": {0: 5}}, r"must be \[low,high\]"),
        ({"state_limits": {0: (0, 1)}, "exogenous": [0]}, "does not apply"),
        ({"state_limits": {1: (0, 0.1)}}, "margin that the model's error requires"),
        ({"max_action_change": {0: -1}}, "greater than 0"),
    ],
)
def test_infeasible_limit_is_rejected(tmp_path, options, message):
    with pytest.raises(cppo.InputError, match=message):
        train(tmp_path, data=cppo.load_dataset(toy.arrays(), **options), model={"steps": 10})
