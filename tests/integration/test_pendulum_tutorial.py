from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

import cppo_torch


@pytest.fixture
def tutorial(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return import_module("pendulum_tutorial")


def test_tutorial_policy_swings_the_pendulum_up(tutorial, real_data, tmp_path):
    logs = real_data / "pendulum-hardware"
    pendulum, error = tutorial.fit_pendulum(logs)
    assert error < 0.02

    def compute_success_rate(policy):
        trajectory = pendulum.simulate_policy(policy, tutorial.STARTS, tutorial.SECONDS)
        return np.isfinite(tutorial.compute_settling_time(trajectory)).mean()

    tutorial.train_policy(logs, tmp_path / "run", steps=2000, seed=6)
    assert compute_success_rate(lambda rows: np.ones((len(rows), 1))) == 0  # the motor cannot simply lift it
    assert compute_success_rate(cppo_torch.load_policy(tmp_path / "run")) >= 0.5
