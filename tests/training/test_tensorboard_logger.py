import sys
from unittest.mock import Mock

import pytest
from helpers.runs import train

import cppo_torch as cppo
from cppo_torch.algos.base import Method
from cppo_torch.storage.metrics import read_metrics

pytestmark = pytest.mark.usefixtures("skip_training_curves")


def test_resumed_run_shows_each_step_once(tmp_path, monkeypatch):
    events = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator")
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        patch.setattr(Method, "metrics", Mock(side_effect=[{}, MemoryError]))
        train(tmp_path, cppo.MLE(), tensorboard=True, verdict=False, model={"cache": False})
    assert "policy/update" in read_metrics(tmp_path / "metrics.jsonl")[-1]  # a row after the last checkpoint
    cppo.resume(tmp_path)
    accumulator = events.EventAccumulator(str(tmp_path / "tensorboard")).Reload()
    rows = read_metrics(tmp_path / "metrics.jsonl")
    for key, step_key in {"model/loss": "model/step", "policy/critic_loss": "policy/update"}.items():
        expected = [(row[step_key], pytest.approx(row[key])) for row in rows if key in row]
        assert expected and [(event.step, event.value) for event in accumulator.Scalars(key)] == expected


def test_missing_package_fails_before_training(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch.utils.tensorboard", None)
    with pytest.raises(cppo.InputError, match="pip install tensorboard"):
        train(tmp_path, tensorboard=True)
    assert not (tmp_path / "run.json").exists()
    train(tmp_path, cppo.BC(), steps=1)
    assert not (tmp_path / "tensorboard").exists()
