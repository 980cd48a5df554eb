import json

import numpy as np
import pytest
import torch
from helpers import toy
from helpers.runs import assert_same_run, call_before_checkpoint, load_last_checkpoint, read_metrics_without_time, train

import cppo_torch as cppo
from cppo_torch.algos import ALGORITHMS
from cppo_torch.storage import json_files


def test_finished_run_has_result_policy_and_curves(tmp_path):
    result = train(tmp_path, keep=1)
    stored = json.loads((tmp_path / "result.json").read_text())
    assert stored | {"out": str(tmp_path)} == result | {"format": json_files.FORMAT}
    assert result["score"] is result["return_mean"] is None and result["updates"] == 60
    names = {path.name for path in tmp_path.iterdir()} - {".lock"}
    assert names == {"checkpoint-0000000060.safetensors", "curves.png", "metrics.jsonl", "policy.safetensors"} | {
        "dynamics.safetensors",
        "result.json",
        "run.json",
        "verdict.html",
    }
    assert cppo.resume(tmp_path) == result


def test_mle_result_has_null_constraint_keys(tmp_path):
    result = train(tmp_path, cppo.MLE())
    assert result["xi"] is result["constraint"] is None


def test_online_evaluation_does_not_affect_training(tmp_path):
    data = cppo.collect("Pendulum-v1", 400)
    scored = train(tmp_path / "scored", data=data, eval={"episodes": 3, "every": 20})
    assert train(tmp_path / "blind", data=data, eval={"episodes": 0})["return_mean"] is None
    assert_same_run(tmp_path / "scored", tmp_path / "blind")
    rows = read_metrics_without_time(tmp_path / "scored")
    assert [row["policy/update"] for row in rows if "eval/return_mean" in row] == [20, 40, 60]
    assert cppo.evaluate(tmp_path / "scored", episodes=3)["returns"] == scored["returns"]

    policy, env, total = cppo.load_policy(tmp_path / "scored"), cppo.make_env("Pendulum-v1"), 0.0
    observation, _ = env.reset(seed=int(np.random.SeedSequence(0).generate_state(1)[0]))
    for _ in range(200):
        observation, reward, *_ = env.step(policy(observation))
        total += reward
    assert total == pytest.approx(scored["returns"][0], rel=1e-3)


def test_train_restores_torch_global_state(tmp_path):
    before = torch.get_rng_state()
    with torch.no_grad():
        train(tmp_path, threads=2, steps=1, model={"steps": 2})
    assert torch.equal(torch.get_rng_state(), before) and torch.get_num_threads() == 1


def test_existing_run_is_not_overwritten(tmp_path):
    train(tmp_path)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(cppo.InputError, match=r"already holds run\.json.*cppo resume"):
        train(tmp_path, seed=1)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_locked_run_cannot_be_resumed(tmp_path, monkeypatch):
    call_before_checkpoint(monkeypatch, 1, lambda _: cppo.resume(tmp_path))
    with pytest.raises(cppo.InputError, match="in use"):
        train(tmp_path)


@pytest.mark.parametrize(("bias", "message"), [(float("nan"), "not finite"), (1e4, "value_max=.* exceeds 3")])
def test_divergence_raises_and_keeps_last_finite_checkpoint(tmp_path, monkeypatch, bias, message):
    advance = toy.Learner.run_iteration

    def run_corrupted_iteration(learner):
        if learner.step_count == 40:
            net = learner.agent.critic.net
            net.get_output_layer()[1].fill_(bias)
        return advance(learner)

    monkeypatch.setattr(toy.Learner, "run_iteration", run_corrupted_iteration)
    with pytest.raises(cppo.DivergenceError, match=f"{message}.*Decrease sac.critic_lr"):
        train(tmp_path, checkpoint_seconds=0)
    state = load_last_checkpoint(tmp_path)
    assert state["learner.step_count"] == 40 and all(tensor.isfinite().all() for tensor in state.values())
    assert np.isfinite(cppo.load_policy(tmp_path)([0.0, 0.0])).all() and not (tmp_path / "result.json").exists()


def test_non_finite_model_loss_raises_divergence_error(tmp_path):
    with pytest.raises(cppo.DivergenceError, match=r"model\.lr"):
        train(tmp_path, model={"lr": 1e12})


def test_subclass_without_name_is_rejected(tmp_path):
    class Unnamed(cppo.CPPO):
        pass

    with pytest.raises(cppo.InputError, match=r"Unnamed.*name"):
        train(tmp_path / "run", Unnamed())
    assert not (tmp_path / "run").exists()


def test_subclass_cannot_take_built_in_name(monkeypatch):
    monkeypatch.setitem(ALGORITHMS, "cppo", cppo.CPPO)
    with pytest.raises(cppo.InputError, match="name='cppo'"):
        type("Duplicate", (cppo.CPPO,), {"name": "cppo"})


def test_every_algorithm_has_the_same_result_keys(tmp_path):
    constrained, unconstrained = train(tmp_path / "cppo"), train(tmp_path / "bc", cppo.BC())
    assert unconstrained.keys() == constrained.keys() and unconstrained["multiplier"] is None
