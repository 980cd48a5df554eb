from functools import cache
from types import SimpleNamespace

import pytest
import torch
from helpers import toy
from helpers.judged import steer, true_value
from helpers.verdicts import ACCURATE_JUDGE

import cppo_torch as cppo
from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.evaluation.offline.calibration import ReturnError
from cppo_torch.evaluation.offline.estimates import Estimate
from cppo_torch.evaluation.offline.selection import NO_SELECTION, choose_candidate, select_policy


@cache
def fit_toy_dynamics():
    return toy.fit_dynamics(toy.dataset(), model=ACCURATE_JUDGE["model"])[0]


@pytest.mark.parametrize(
    "targets",
    [
        {"clone": 0.0, "10": 0.2, "20": 0.4},
        {"clone": 0.0, "10": 0.4, "20": -0.3},
        {"clone": 0.0, "10": -0.3, "20": 2.5},
        {"20": -0.3},
    ],
)
def test_truly_best_candidate_is_selected(tmp_path, targets):
    data, candidates = toy.dataset(), {name: steer(target) for name, target in targets.items()}
    settings = OfflineEvaluationConfig(rollouts=20, clone_steps=20)
    name, result = select_policy(data, fit_toy_dynamics(), settings, candidates, tmp_path / "page.html")
    values = {name: true_value(policy, data) for name, policy in candidates.items()}
    assert name == result["selected"] == max(values, key=values.get) and result["fallback"] == (name == "clone")
    assert result.keys() == NO_SELECTION.keys() and result["mle_value"] == pytest.approx(values[name], abs=1)
    assert ("a clone of the logged behaviour" in (tmp_path / "page.html").read_text()) == result["fallback"]


@pytest.mark.parametrize(("extrapolate", "expected"), [(False, "clone"), (True, "20")])
def test_only_extrapolate_credits_states_beyond_logged_range(tmp_path, extrapolate, expected):
    arrays = toy.arrays()
    data = cppo.load_dataset(arrays | {"rewards": arrays["observations"][:, 0]})
    candidates, settings = {"clone": steer(0.6), "20": steer(2.5)}, OfflineEvaluationConfig(rollouts=9, clone_steps=20)
    name, _ = select_policy(data, toy.fit_dynamics(data)[0], settings, candidates, tmp_path / "page.html", extrapolate)
    assert name == expected


def test_clone_that_exceeds_a_limit_is_not_selected(tmp_path):
    data = cppo.load_dataset(toy.arrays(), state_limits={"observations[0]": (None, 0.3)})
    candidates, settings = {"clone": steer(0.5), "20": steer(0.1)}, OfflineEvaluationConfig(rollouts=9, clone_steps=20)
    name, result = select_policy(data, toy.fit_dynamics(data)[0], settings, candidates, tmp_path / "page.html")
    assert true_value(candidates["clone"], data) > true_value(candidates["20"], data) + 3
    assert name == "20" and result["violation_rate"] < 0.05


@pytest.mark.parametrize(
    ("means", "bias", "expected"),
    [
        ((0.5, 0.5, 0), 0, "20"),  # within the resolution
        ((0, 9, 5), 0, "10"),
        ((0, 3, 5), -2, "20"),
        ((0, 3, 5), -4, "clone"),
    ],
)
def test_last_checkpoint_is_selected_without_contrary_evidence(means, bias, expected):
    returns = {name: torch.arange(8.0) + mean for name, mean in zip(("clone", "10", "20"), means, strict=True)}
    sample = SimpleNamespace(estimate_mean=Estimate.from_samples)
    assert choose_candidate(returns, sample, ReturnError(Estimate(bias, 0, 8), 1)) == expected


@pytest.mark.parametrize(
    ("means", "expected"), [((0, 4, 5), "best_episode_clone"), ((4, 0, 5), "clone"), ((0, 1, 9), "20")]
)
def test_checkpoint_is_compared_with_the_better_clone(means, expected):
    names = "clone", "best_episode_clone", "20"
    returns = {name: torch.arange(8.0) + mean for name, mean in zip(names, means, strict=True)}
    sample = SimpleNamespace(estimate_mean=Estimate.from_samples)
    assert choose_candidate(returns, sample, ReturnError(Estimate(-2, 0, 8), 1)) == expected


@pytest.mark.parametrize(("advantage", "expected"), [(-2, "clone"), (2, "20")])
def test_clone_is_selected_over_checkpoint_with_uncertain_loss(advantage, expected):
    returns = {"clone": torch.zeros(8), "20": advantage + torch.tensor([20.0, -20.0] * 4)}
    sample = SimpleNamespace(estimate_mean=Estimate.from_samples)
    assert choose_candidate(returns, sample, ReturnError(Estimate(0, 0, 8), 1)) == expected
