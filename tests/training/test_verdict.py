import json

import numpy as np
import pytest
from helpers import toy
from helpers.judged import JUDGE
from helpers.runs import assert_same_run, call_before_checkpoint, raise_memory_error, train

import cppo_torch as cppo
from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.config.training import TrainConfig
from cppo_torch.config.validation import validate_config
from cppo_torch.evaluation.offline.evaluator import OfflineEvaluator
from cppo_torch.evaluation.offline.result import NO_VERDICT
from cppo_torch.storage import json_files


def select_verdict(result):
    return {key: result[key] for key in NO_VERDICT}


def assert_same_verdict(actual, expected):
    """A run evaluates its candidates in one batch, which changes the rounding, and so some steps' novelty bins."""
    for key in NO_VERDICT:
        is_numeric = isinstance(expected[key], float | list)
        assert actual[key] == (pytest.approx(expected[key], rel=1e-3) if is_numeric else expected[key]), key


def test_verdict_does_not_affect_training(tmp_path):
    judged, plain = train(tmp_path / "judged"), train(tmp_path / "plain", verdict=False)
    assert_same_run(tmp_path / "judged", tmp_path / "plain")
    assert select_verdict(plain) == NO_VERDICT
    assert [key for key, value in select_verdict(judged).items() if value is None] == ["violation_rate"]  # no limits


@pytest.mark.parametrize("count", [1, 3, 6])
def test_resumed_run_has_same_verdict(tmp_path, monkeypatch, count):
    options = {"checkpoint_seconds": 0, "model": {"cache": False}, "algorithm": cppo.RAMBO()}
    whole = train(tmp_path / "uninterrupted", **options)
    call_before_checkpoint(monkeypatch, count + 1, raise_memory_error)
    with pytest.raises(MemoryError):
        train(tmp_path / "interrupted", **options)
    assert select_verdict(cppo.resume(tmp_path / "interrupted")) == select_verdict(whole)


@pytest.mark.parametrize("name", ["CPPO", "MLE", "MOPO", "MOReL", "COMBO", "RAMBO", "MOBILE"])
def test_every_algorithm_is_evaluated_in_fitted_model(tmp_path, name):
    result = train(tmp_path, getattr(cppo, name)())
    again = cppo.evaluate(tmp_path, data=toy.dataset(), judge=JUDGE)
    assert_same_verdict(again, result)
    assert result["failure_value"] < result["pessimistic_value"] < result["mle_value"] < 0


def test_verdict_of_a_single_candidate_is_repeated_exactly(tmp_path):
    result = train(tmp_path, select=False)
    assert select_verdict(cppo.evaluate(tmp_path, data=toy.dataset(), judge=JUDGE)) == select_verdict(result)


@pytest.mark.parametrize("kind", ["discrete", "history", "ten rows", "single steps", "constant"])
def test_degenerate_dataset_has_verdict(tmp_path, kind):
    arrays = toy.arrays(*{"ten rows": (1, 10), "single steps": (200, 1)}.get(kind, ()))
    if kind == "discrete":
        arrays["actions"] = (arrays["actions"] > 0) * 3 + 2
    if kind == "constant":
        arrays |= {key: np.ones_like(arrays[key]) for key in ("observations", "next_observations", "rewards")}
    data = cppo.load_dataset(arrays, history=3 if kind == "history" else 1)
    result = train(tmp_path / "run", data=data)
    assert result["verdict"].startswith(("Better", "Worse", "Undecided")), result["verdict"]
    episode_rewards = np.split(data.rewards, data.episode_starts[1:])
    horizon = max(map(len, episode_rewards))  # only the constant data has shorter episodes, which are bootstrapped
    returns = [np.resize(rewards, horizon) @ 0.99 ** np.arange(horizon) for rewards in episode_rewards]
    assert result["behaviour_value"] == pytest.approx(np.mean(returns), rel=1e-4)
    cppo.evaluate(tmp_path / "run", data=data, judge=JUDGE, out=tmp_path / "judged")
    assert (tmp_path / "judged" / "trajectories.png").exists()


def test_run_finishes_after_verdict_exception(tmp_path, monkeypatch):
    monkeypatch.setattr(OfflineEvaluator, "collect_evidence", lambda self, rollouts: raise_memory_error(None))
    train(tmp_path)
    result = json.loads((tmp_path / "result.json").read_text())
    assert result["pessimistic_value"] is None and "MemoryError" in result["verdict"]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_settings_from_run_record_repeat_verdict(tmp_path, precision):
    result = train(tmp_path, precision=precision, model={"cache": False})
    settings = validate_config(TrainConfig, json_files.read_json(tmp_path / "run.json")["settings"])
    judge = OfflineEvaluationConfig.from_train_config(settings)
    judge.fqe_steps, judge.progress = 0, False
    assert_same_verdict(cppo.evaluate(tmp_path, data=toy.dataset(), judge=judge), result)
