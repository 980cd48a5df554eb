import math

import pytest
from helpers import toy
from helpers.runs import assert_same_run, call_before_checkpoint, raise_memory_error, train

import cppo_torch as cppo
from cppo_torch.training import convergence


def build_rows(compute_reward, compute_value):
    values = [(compute_reward(step), compute_value(step)) for step in range(30)]
    return [{"model/loss": 1.0}, *(dict(zip(convergence.METRICS, pair, strict=True)) for pair in values)]


def saturate(step):
    return 1 - math.exp(-step / 3)


@pytest.mark.parametrize(
    ("compute_reward", "compute_value", "progress", "expected"),
    [
        (saturate, saturate, 0.7, True),
        (saturate, saturate, 0.5, False),
        (saturate, math.sqrt, 0.7, False),
        (lambda step: -step, saturate, 0.7, False),
        (lambda _: 0.0, saturate, 0.7, False),  # no rollout has found a sparse reward yet
    ],
)
def test_both_metrics_must_be_stationary(compute_reward, compute_value, progress, expected):
    assert convergence.has_converged(build_rows(compute_reward, compute_value), progress) == expected


def test_early_stop_is_reproduced_on_resume_and_disabled_by_explicit_steps(tmp_path, monkeypatch, skip_training_curves):
    monkeypatch.setattr(convergence, "TOLERANCE", 2.0)
    options = {"steps": 60, "rollout": {"interval": 3}, "early_stop": True, "verdict": False, "checkpoint_seconds": 0}
    assert train(tmp_path / "whole", **options)["updates"] == 36
    call_before_checkpoint(monkeypatch, 8, raise_memory_error)
    with pytest.raises(MemoryError):
        train(tmp_path / "resumed", **options)
    cppo.resume(tmp_path / "resumed")
    assert_same_run(tmp_path / "whole", tmp_path / "resumed")
    assert cppo.resume(tmp_path / "whole", steps=60, data=toy.dataset())["updates"] == 60
