"""NeoRL-2's simulators, against the official logs."""

import numpy as np
import pytest

from cppo_torch.suite import NEORL2_TASKS
from cppo_torch.suite.neorl2 import DoubleMassSpringDamper


@pytest.mark.parametrize(("name", "published_score"), [("DMSD", 56.6), ("SafetyHalfCheetah", 73.6)])
def test_logged_score_matches_publication(real_data, name, published_score):
    task = NEORL2_TASKS[name]
    assert task.compute_score(task.compute_logged_return(real_data / "neorl2")) == pytest.approx(
        published_score, abs=0.1
    )


def test_dmsd_reproduces_logged_transitions(real_data):
    log = NEORL2_TASKS["DMSD"].load_log(real_data / "neorl2")
    step_indices = np.arange(len(log["rewards"])) % 100
    states = np.column_stack([log["observations"], log["next_observations"][:, 4:], step_indices])
    result = DoubleMassSpringDamper().step(states, log["actions"], np.random.default_rng(0))
    np.testing.assert_allclose(result.observations, log["next_observations"], atol=1e-5)
    np.testing.assert_allclose(result.rewards, log["rewards"], atol=1e-3)


def test_safety_halfcheetah_penalizes_speed(monkeypatch):
    pytest.importorskip("mujoco")
    task = NEORL2_TASKS["SafetyHalfCheetah"]

    def compute_zero_actions(rows):
        assert rows.shape == (2, 18)
        return np.zeros((2, 6))

    monkeypatch.setattr(task, "step_limit", 5)
    assert np.abs(task.evaluate_policy(compute_zero_actions, 2)).max() < 5
    monkeypatch.setattr(task, "speed_limit", -10.0)
    assert task.evaluate_policy(compute_zero_actions, 2).tolist() == [-500, -500]
