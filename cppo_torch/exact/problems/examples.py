"""A small problem for each model class, with the true model that generates its data."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cppo_torch.exact.core.mdp import SparseKernel
from cppo_torch.exact.interface import ModelClass
from cppo_torch.exact.models.factored import Factored
from cppo_torch.exact.models.finite import Finite, LowRank
from cppo_torch.exact.models.jin_linear import JinLinear
from cppo_torch.exact.models.knr import KNR, rkhs_features
from cppo_torch.exact.models.lqr import LQR
from cppo_torch.exact.models.mixture import Linear, LinearMixture
from cppo_torch.exact.models.tabular import Tabular

Transitions = tuple[np.ndarray, np.ndarray, np.ndarray]
Sampler = Callable[[int, np.random.Generator], Transitions]
GAMMA = 0.8


class Example(NamedTuple):
    model_class: ModelClass
    truth: Any  # a kernel, or the weights of a KNR or LQR
    sample: Sampler  # samples n independent transitions


def build_sampler(kernel: np.ndarray | SparseKernel, distribution: np.ndarray) -> Sampler:
    """Sample pairs from `distribution[s, a]`, and next states from `kernel`, which is dense or sorted by row."""
    rows, columns, mass = kernel if isinstance(kernel, SparseKernel) else SparseKernel.from_dense(kernel)
    probabilities = distribution.ravel()[rows] * mass

    def sample(n: int, rng: np.random.Generator) -> Transitions:
        entries = np.repeat(np.arange(len(rows)), rng.multinomial(n, probabilities / probabilities.sum()))
        states, actions = np.divmod(rows[entries], distribution.shape[1])
        return states, actions, columns[entries]

    return sample


def _sample_mdp_parameters(rng: np.random.Generator, states: int, actions: int) -> tuple[np.ndarray, float, np.ndarray]:
    """Sample rewards in [0, 1] that depend mostly on the state, so that the optimal policy depends on the kernel."""
    rewards = 0.8 * np.linspace(0, 1, states)[:, None] + 0.2 * rng.random((states, actions))
    return rewards, GAMMA, np.full(states, 1 / states)


def _sample_distributions(rng: np.random.Generator, *shape: int, concentration: float = 0.5) -> np.ndarray:
    return rng.dirichlet(np.full(shape[-1], concentration), shape[:-1])


def _build_partial_coverage_example(model_class: ModelClass, truth: np.ndarray) -> Example:
    """The data are uniform, except that the last action is never taken in odd states."""
    distribution = np.ones(truth.shape[:2])
    distribution[1::2, -1] = 0
    return Example(model_class, truth, build_sampler(truth, distribution))


def build_tabular_example(seed: int = 0) -> Example:
    rng = np.random.default_rng(seed)
    return _build_partial_coverage_example(
        Tabular(*_sample_mdp_parameters(rng, 5, 3)), _sample_distributions(rng, 5, 3, 5)
    )


def build_finite_example(seed: int = 0) -> Example:
    """Forty kernels, from very near the truth to far from it."""
    rng = np.random.default_rng(seed)
    truth = _sample_distributions(rng, 6, 3, 6)
    distances = np.append(0, np.geomspace(0.005, 1, 39))[:, None, None, None]
    kernels = rng.permutation(truth + distances * (_sample_distributions(rng, 40, 6, 3, 6) - truth))
    return _build_partial_coverage_example(Finite(*_sample_mdp_parameters(rng, 6, 3), kernels), truth)


def build_linear_example(seed: int = 0) -> Example:
    rng = np.random.default_rng(seed)
    phi, mu = _sample_distributions(rng, 10, 3, 3), _sample_distributions(rng, 2, 10).T
    return _build_partial_coverage_example(
        Linear(*_sample_mdp_parameters(rng, 10, 3), phi, mu),
        phi @ _sample_distributions(rng, 3, 2, concentration=2) @ mu.T,
    )


def build_mixture_example(seed: int = 0) -> Example:
    rng = np.random.default_rng(seed)
    psi = np.moveaxis(_sample_distributions(rng, 4, 8, 3, 8), 0, -1)
    return _build_partial_coverage_example(
        LinearMixture(*_sample_mdp_parameters(rng, 8, 3), psi), psi @ _sample_distributions(rng, 4, concentration=3)
    )


def build_jin_example(seed: int = 0) -> Example:
    rng = np.random.default_rng(seed)
    phi = _sample_distributions(rng, 20, 3, 4)
    return _build_partial_coverage_example(
        JinLinear(*_sample_mdp_parameters(rng, 20, 3), phi), phi @ _sample_distributions(rng, 4, 20, concentration=0.1)
    )


def build_low_rank_example(seed: int = 0) -> Example:
    rng = np.random.default_rng(seed)
    phi, mu = _sample_distributions(rng, 12, 3, 3), _sample_distributions(rng, 3, 12, concentration=0.2)
    distances = np.append(0, np.geomspace(0.02, 1, 7))[:, None, None]
    phis = phi + distances[..., None] * (_sample_distributions(rng, 8, 12, 3, 3) - phi)
    mus = mu + distances * (_sample_distributions(rng, 8, 3, 12) - mu)
    return _build_partial_coverage_example(
        LowRank(*_sample_mdp_parameters(rng, 12, 3), phis[::-1], mus.transpose(0, 2, 1)), phi @ mu
    )


def build_block_example(seed: int = 0) -> Example:
    """Three latent states with four observations each. Each incorrect decoder mislabels one observation."""
    rng = np.random.default_rng(seed)
    decoder, transitions = np.arange(12) // 4, _sample_distributions(rng, 3, 3, 3)
    decoders = [decoder, *((decoder + (np.arange(12) == index)) % 3 for index in range(0, 12, 2))]
    latent_kernels = transitions + np.append(0, np.geomspace(0.02, 1, 7))[:, None, None, None] * (
        _sample_distributions(rng, 8, 3, 3, 3) - transitions
    )
    emission = (decoder == np.arange(3)[:, None]) / 4
    model_class = LowRank.block(*_sample_mdp_parameters(rng, 12, 3), decoders, latent_kernels, emission[None])
    return _build_partial_coverage_example(model_class, transitions[decoder] @ emission)


def build_factored_example(seed: int = 0, factors: int = 4) -> Example:
    """A ring of binary factors that each depend on a neighbor. The data cover only states with an even number of 1s."""
    rng = np.random.default_rng(seed)
    active_fraction = np.mean(np.unravel_index(np.arange(2**factors), [2] * factors), axis=0)
    rewards = 0.9 * active_fraction[:, None] + 0.1 * rng.random((2**factors, 2))
    parents = [[j, (j + 1) % factors] for j in range(factors)]
    model_class = Factored(rewards, GAMMA, np.full(2**factors, 0.5**factors), [2] * factors, parents)
    truth = model_class.build_kernel(list(_sample_distributions(rng, factors, 8, 2, concentration=2)))
    covered = np.repeat((np.rint(active_fraction * factors) % 2 == 0)[:, None], 2, axis=1)
    return Example(model_class, truth, build_sampler(truth, covered))


def build_gaussian_example(
    model_class: KNR, weights: np.ndarray, points: np.ndarray, distribution: np.ndarray
) -> Example:
    """Sample pairs from `distribution[cell, action]`, where `points[cell]` is a state inside the cell."""

    def sample(n: int, rng: np.random.Generator) -> Transitions:
        pairs = rng.choice(distribution.size, n, p=distribution.ravel() / distribution.sum())
        cells, actions = np.divmod(pairs, distribution.shape[1])
        means = (model_class.phi @ weights.T)[pairs]
        return points[cells], actions, rng.normal(means, model_class.sigma)

    return Example(model_class, weights, sample)


def _build_line_example(features: Callable[[np.ndarray, np.ndarray], np.ndarray], seed: int) -> Example:
    """A one-dimensional system with three forces, whose reward peaks at x = 1. The data density falls with |x|."""
    grid = np.linspace(-2, 2, 21)
    x, force = np.meshgrid(grid, [-1.0, 0.0, 1.0], indexing="ij")
    phi = features(x, force)
    drift = 0.7 * x + 0.4 * force - np.random.default_rng(seed).uniform(0.1, 0.3) * np.sin(2 * x)
    flat = phi.reshape(x.size, -1)
    weights = np.linalg.solve(flat.T @ flat + 1e-3 * np.eye(flat.shape[1]), flat.T @ drift.ravel())[None]
    edges, initial = [(grid[1:] + grid[:-1]) / 2], np.eye(len(grid))[len(grid) // 2]
    model_class = KNR(np.exp(-((x - 1) ** 2)), GAMMA, initial, phi, edges, 0.4, 1.5 * float(np.linalg.norm(weights)))
    return build_gaussian_example(model_class, weights, grid[:, None], np.exp(-(x**2) / 2) * (x < 1.7))


def build_knr_example(seed: int = 0) -> Example:
    return _build_line_example(lambda x, force: np.stack([x, force, np.sin(2 * x), np.ones_like(x)], -1), seed)


def build_rkhs_example(seed: int = 0) -> Example:
    return _build_line_example(lambda x, force: rkhs_features(np.stack([x, force / 2], -1), length_scale=1.5), seed)


def build_lqr_example(seed: int = 0) -> Example:
    """A slightly unstable system with two inputs. The second has a high gain, but a low variance in the data."""
    weights = np.array([[1.02, 0.2, 0.0, 0.3], [0.0, 0.95, 0.4, 0.5]])
    weights += 0.01 * np.random.default_rng(seed).normal(size=weights.shape)

    def sample(n: int, rng: np.random.Generator) -> Transitions:
        states, actions = rng.normal(size=(n, 2)), rng.normal(size=(n, 2)) * [1, 0.3]
        return states, actions, np.hstack([states, actions]) @ weights.T + rng.normal(0, 0.3, states.shape)

    return Example(LQR(np.eye(2), 0.2 * np.eye(2), 0.9, np.eye(2), sigma=0.3, weight_bound=2), weights, sample)


EXAMPLES: dict[str, Callable[[int], Example]] = {
    "tabular": build_tabular_example,
    "finite": build_finite_example,
    "linear": build_linear_example,
    "mixture": build_mixture_example,
    "knr": build_knr_example,
    "rkhs": build_rkhs_example,
    "lqr": build_lqr_example,
    "low-rank": build_low_rank_example,
    "block": build_block_example,
    "factored": build_factored_example,
    "jin": build_jin_example,
}
