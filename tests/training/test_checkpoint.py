import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import torch
from helpers import toy
from helpers.runs import (
    assert_same_run,
    call_before_checkpoint,
    load_last_checkpoint,
    raise_memory_error,
    read_metrics_without_time,
    train,
)

import cppo_torch as cppo
from cppo_torch.algos import ALGORITHMS


@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 6, 7])
def test_resume_is_bit_identical(tmp_path, monkeypatch, count):
    options = {"checkpoint_seconds": 0, "model": {"cache": False}, "algorithm": cppo.CPPO(adversary="halt+shift")}
    train(tmp_path / "uninterrupted", **options)
    call_before_checkpoint(monkeypatch, count, raise_memory_error)
    with pytest.raises(MemoryError):
        train(tmp_path / "interrupted", **options)
    torch.manual_seed(123)
    cppo.resume(tmp_path / "interrupted")
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "interrupted")
    assert read_metrics_without_time(tmp_path / "interrupted") == read_metrics_without_time(tmp_path / "uninterrupted")


@pytest.mark.parametrize("count", [1, 5])
@pytest.mark.parametrize(("number", "stop"), [(signal.SIGINT, KeyboardInterrupt), (signal.SIGTERM, SystemExit)])
def test_signal_saves_checkpoint(tmp_path, monkeypatch, number, stop, count):
    handler = signal.getsignal(number)
    call_before_checkpoint(monkeypatch, count, lambda _: os.kill(os.getpid(), number))
    with pytest.raises(stop):
        train(tmp_path, model={"cache": False})
    state = load_last_checkpoint(tmp_path)
    assert (state["fit.step_count"], state.get("learner.step_count")) == ((50, None) if count == 1 else (120, 20))
    assert signal.getsignal(number) == handler


def test_resume_after_sigkill_is_bit_identical(tmp_path):
    np.savez(tmp_path / "log.npz", **toy.arrays())
    arguments = toy.overrides(steps=400, checkpoint_seconds=0, data=tmp_path / "log.npz", out=tmp_path / "killed")
    with subprocess.Popen([sys.executable, "-m", "cppo_torch", "train", *arguments]) as process:
        while process.poll() is None and not list(tmp_path.glob("killed/checkpoint-*[1-9]*")):
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "killed" / "result.json").exists()
    train(tmp_path / "uninterrupted", data=cppo.load_dataset(tmp_path / "log.npz"), steps=400)
    (tmp_path / "log.npz").unlink()
    cppo.resume(tmp_path / "killed")
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "killed")


@pytest.mark.parametrize("name", ["cppo", "mle", "bc", "mopo", "morel", "combo", "rambo", "mobile"])
def test_every_algorithm_resumes_from_file_with_discrete_actions(tmp_path, monkeypatch, name):
    arrays = toy.arrays()
    data = cppo.load_dataset(arrays | {"actions": (arrays["actions"] > 0) * 3 + 2})
    assert data.spec.choices == (2, 5)
    options = {"algorithm": ALGORITHMS[name](), "data": data, "checkpoint_seconds": 0, "verdict": False}
    train(tmp_path / "uninterrupted", **options)
    call_before_checkpoint(monkeypatch, 3 if name == "bc" else 4, raise_memory_error)  # the fit is cached
    with pytest.raises(MemoryError):
        train(tmp_path / "interrupted", **options)
    assert load_last_checkpoint(tmp_path / "interrupted")["learner.step_count"] == 20
    cppo.resume(tmp_path / "interrupted")
    assert_same_run(tmp_path / "uninterrupted", tmp_path / "interrupted")
