from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import toy
from helpers.judged import steer, true_value
from helpers.runs import train
from helpers.verdicts import ACCURATE_JUDGE, FQE_JUDGE

import cppo_torch as cppo


@pytest.mark.parametrize(("target", "better"), [(0.3, True), (-0.3, False)])
def test_verdict_matches_true_system(target, better):
    data, policy = toy.dataset(), steer(target)
    result, truth = cppo.evaluate(policy, data=data, judge=FQE_JUDGE), true_value(policy, data)
    assert (truth > result["behaviour_value"]) == better == result["better"]
    assert result["verdict"].startswith("Better" if better else "Worse") and result["worse"] != better
    scale = truth - result["failure_value"]
    assert result["failure_value"] + 0.6 * scale < result["pessimistic_value"] < truth
    assert result["mle_value"] == pytest.approx(truth, abs=0.02 * scale)
    assert result["fqe_value"] == pytest.approx(truth, abs=0.1 * scale)
    low, high = result["gain_interval"]
    assert result["lead"] == low < truth - result["behaviour_value"] < high
    returns = data.rewards.reshape(20, 50) @ 0.99 ** np.arange(50)
    assert result["behaviour_error"] == pytest.approx(returns.std(ddof=1) / 20**0.5)


def test_behavior_policy_is_undecided():
    rng = np.random.default_rng(0)
    result = cppo.evaluate(lambda rows: rng.uniform(-1, 1, len(rows)), data=toy.dataset(), judge=ACCURATE_JUDGE)
    assert not result["better"] and not result["worse"] and result["coverage"] > 0.95


def test_distribution_shift_lowers_coverage_and_value():
    def cost(result):
        return 1 - (result["pessimistic_value"] - result["failure_value"]) / (
            result["mle_value"] - result["failure_value"]
        )

    # Much further out, every step pays the lowest reward, and halting has nothing left to take.
    inside, outside = (cppo.evaluate(steer(target), data=toy.dataset(), judge=ACCURATE_JUDGE) for target in (0.0, 1.4))
    assert outside["coverage"] < 0.5 < 0.9 < inside["coverage"] and cost(outside) > cost(inside) > 0


def test_gain_beyond_logged_range_is_not_better():
    """The linear model extrapolates a higher reward there, and its members agree, but no row supports it."""
    arrays = toy.arrays()
    data = cppo.load_dataset(arrays | {"rewards": arrays["observations"][:, 0]})
    result = cppo.evaluate(steer(2.5), data=data, judge=ACCURATE_JUDGE | {"xi": 1e-12})
    assert result["mle_value"] > result["behaviour_value"] > result["pessimistic_value"]
    assert not result["better"] and result["coverage"] <= 1 - result["unfamiliar_rate"] < 0.3
    assert "] beyond its logged range" in result["verdict"]


def test_diagnostics_match_system_noise():
    data = toy.dataset(episodes=200)
    result = cppo.evaluate(steer(0.5), data=data, judge=ACCURATE_JUDGE)
    assert list(result["state_error"]) == ["1", "5", "20"] and result["fqe_value"] is None
    for steps, error in result["state_error"].items():
        variance = toy.NOISE**2 * (1 - 0.81 ** int(steps)) / 0.19
        assert 0.6 < error / (variance / data.observations.var(0)).mean() < 1.8
        assert 0.75 < result["calibration"][steps] < 0.98


def test_out_of_range_actions_are_not_better():
    result = cppo.evaluate(lambda rows: (0.5 - 0.9 * rows[:, :1]) / 0.3, data=toy.dataset(), judge=ACCURATE_JUDGE)
    assert result["lead"] > 0 and not result["better"] and "beyond the logged range" in result["verdict"]


def test_values_are_equivariant_to_reward_units():
    data = toy.dataset()
    plain, odd = (
        cppo.evaluate(steer(0.5), data=replace(data, rewards=data.rewards * scale + shift), judge=ACCURATE_JUDGE)
        for scale, shift in ((1, 0), (1024, 3000))
    )
    for key in ("pessimistic_value", "mle_value", "behaviour_value", "failure_value"):
        assert (odd[key] - 3000 * (1 - 0.99**50) / 0.01) / 1024 == pytest.approx(plain[key], abs=1.0)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")
def test_cuda_matches_cpu(tmp_path):
    cpu, cuda = (
        cppo.evaluate(steer(0.5), data=toy.dataset(), judge=FQE_JUDGE | {"device": device}, out=tmp_path / device)
        for device in ("cpu", "cuda")
    )
    for key in ("pessimistic_value", "mle_value", "fqe_value"):
        assert cuda[key] == pytest.approx(cpu[key], abs=-0.1 * cpu["failure_value"])
    assert cuda["better"] and train(tmp_path / "run", device="cuda")["pessimistic_value"] is not None
