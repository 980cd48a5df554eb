import numpy as np
import pytest
import torch
from scipy.optimize import minimize

from cppo_torch.evaluation.offline.adversary import NoveltyBins
from cppo_torch.evaluation.offline.rollouts import ModelEpisodes


def make_episodes(gain):
    return ModelEpisodes(*[torch.zeros_like(gain)] * 3, gain)


def test_weighted_returns_match_sampled_halting():
    gain, halt = torch.rand(6, 3), 0.4 * torch.rand(6, 3)
    total, going = torch.zeros(100_000, 3), torch.ones(100_000, 3, dtype=torch.bool)
    for step in range(6):
        total += going * gain[step]
        going &= torch.rand(going.shape) >= halt[step]
    torch.testing.assert_close(make_episodes(gain).compute_returns(halt), total.mean(0), atol=0.01, rtol=0)


@pytest.mark.parametrize("xi", [1e-6, 1e-3, 0.1])
@pytest.mark.parametrize("seed", range(3))
def test_frank_wolfe_matches_scipy_optimum(seed, xi):
    torch.manual_seed(seed)
    logged, episodes = torch.randn(500), make_episodes(torch.rand(40, 10))
    bins = NoveltyBins(logged)
    bin_indices = bins.get_bin_indices(torch.randn(40, 10) + 0.5 * seed)
    halt = bins.minimize_objective(lambda halt: episodes.compute_returns(halt[bin_indices]).mean(), xi)
    assert (
        2 * halt[bins.get_bin_indices(logged)]
    ).square().mean() <= xi * 1.0001 and 0 <= halt.min() <= halt.max() <= 1

    gain, counts = episodes.discounted_reward.double().numpy(), np.bincount(bins.get_bin_indices(logged))

    def loss(probabilities):
        survived = np.vstack([np.ones(10), np.cumprod(1 - probabilities[bin_indices.numpy()], 0)[:-1]])
        return (gain * (1 - survived)).sum(0).mean()

    best = minimize(
        lambda x: -loss(x * xi**0.5) / xi**0.5 / 100,
        np.full(len(counts), 0.4),
        bounds=[(0, xi**-0.5)] * len(counts),
        constraints={"type": "ineq", "fun": lambda x: 1 - np.square(2 * x) @ counts / 500},
    )
    assert loss(halt.double().numpy()) == pytest.approx(loss(best.x * xi**0.5), rel=0.01)


@pytest.mark.parametrize("loss", [0.01, 0.2])
def test_worst_model_within_calibrated_radius_has_given_loss(loss):
    torch.manual_seed(0)
    bins, episodes = NoveltyBins(torch.randn(500)), make_episodes(torch.rand(40, 10))
    bin_indices = bins.get_bin_indices(torch.randn(40, 10))

    def compute_value(halt):
        return episodes.compute_returns(halt[bin_indices]).mean()

    worst_value = compute_value(bins.minimize_objective(compute_value, bins.find_radius(compute_value, loss)))
    assert float(episodes.compute_returns().mean() - worst_value) == pytest.approx(loss, rel=0.02)
