import pytest
import torch
from torch import distributions

from cppo_torch.nn.distributions import compute_beta_nll, sample_squashed_gaussian


@pytest.mark.parametrize("beta", [0.0, 0.5, 1.0])
def test_beta_nll_is_stationary_at_mle(beta):
    sample = 3 + 2 * torch.randn(500, dtype=torch.float64)
    estimate = sample.mean().requires_grad_(), sample.var(correction=0).log().requires_grad_()
    gradients = torch.autograd.grad(compute_beta_nll(*estimate, sample, beta).mean(), estimate)
    assert max(map(abs, gradients)) < 1e-10


def test_squashed_density_matches_torch():
    mean, log_std = torch.randn(50, 3).double(), torch.rand(50, 3).double() - 1
    action, log_probability = sample_squashed_gaussian(mean, log_std)
    distribution = distributions.TransformedDistribution(
        distributions.Normal(mean, log_std.exp()), distributions.TanhTransform()
    )
    torch.testing.assert_close(log_probability, distribution.log_prob(action).sum(-1))
