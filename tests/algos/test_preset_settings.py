"""Settings that exist to reproduce the presets' source."""

import numpy as np
import pytest
from helpers import toy
from helpers.updates import run_iteration

import cppo_torch as cppo


@pytest.mark.parametrize("settings", [{"quantile": 0.9}, {"max_fraction": 0.3}])
def test_morel_threshold_follows_logged_discrepancies(settings):
    method = toy.build_learner(cppo.MOReL(**settings)).method
    prediction = method.parts.dynamics.predict_transition(method.parts.data.state, method.parts.data.action)
    means = prediction.mean[..., :2].detach().numpy()
    discrepancies = np.max([np.linalg.norm(first - second, axis=1) for first in means for second in means], 0)
    expected = np.quantile(discrepancies, 0.9) if "quantile" in settings else 0.3 * discrepancies.max()
    assert float(method.threshold) == pytest.approx(expected, rel=1e-4)


def test_morel_rejects_two_thresholds():
    with pytest.raises(cppo.InputError, match="set only one"):
        toy.build_learner(cppo.MOReL(quantile=0.9, max_fraction=0.3), model={"steps": 1})


def test_fixed_temperature_is_constant_in_reward_units():
    learner, rewards = toy.build_learner(cppo.MLE(), sac={"fixed_temperature": 0.2}), toy.dataset().rewards
    temperatures = [run_iteration(learner)["temperature"] for _ in range(2)]
    reward_unit = 10 * (rewards.mean() - rewards.min())
    assert temperatures == pytest.approx([0.2 / reward_unit] * 2, rel=1e-4)
