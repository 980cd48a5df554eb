"""Experiments on CPPO's claims. The tests run them on a few seeds, and `scripts/exact/` on many."""

from collections.abc import Iterator

import numpy as np

from cppo_torch import exact
from cppo_torch.exact.core.coverage import compute_density_ratio
from cppo_torch.exact.core.mdp import FiniteMDP
from cppo_torch.exact.models.discrete import DiscreteSpace
from cppo_torch.exact.problems import examples
from cppo_torch.exact.problems.examples import Example, Transitions, build_sampler

FIRST_SEED = 2000  # the solver and the calibrated radius were tuned on lower seeds
GAMMA, STATE_COUNT, COVERED_ACTIONS, RARE_ACTIONS, RARE_VISITS = 0.7, 4, 3, 3, 2
N, CELLS, ACTIONS, LOGGED_ACTIONS = 20_000, 41, 10, 2


def build_rare_action_example(seed: int) -> Example:
    """Three covered actions, and three rare ones with a higher reward and probability 0.5 of the worst state.

    Every dataset contains each rare pair `RARE_VISITS` times, whatever its size.
    """
    rng = np.random.default_rng(seed)
    rewards = np.linspace(0, 0.9, STATE_COUNT)[:, None] + np.append(
        np.zeros(COVERED_ACTIONS), np.full(RARE_ACTIONS, 0.1)
    )
    kernel = rng.dirichlet(np.full(STATE_COUNT, 10), (STATE_COUNT, COVERED_ACTIONS + RARE_ACTIONS))
    kernel[:, COVERED_ACTIONS:] = (kernel[:, COVERED_ACTIONS:] + np.eye(STATE_COUNT)[0]) / 2
    covered = np.tile(np.arange(COVERED_ACTIONS + RARE_ACTIONS) < COVERED_ACTIONS, (STATE_COUNT, 1))

    def sample(n: int, rng: np.random.Generator) -> Transitions:
        states, actions = np.repeat(np.nonzero(~covered), RARE_VISITS, axis=1)
        rare = (
            states,
            actions,
            np.array([rng.choice(STATE_COUNT, p=distribution) for distribution in kernel[states, actions]]),
        )
        common = build_sampler(kernel, covered)(n - len(states), rng)
        return tuple(map(np.concatenate, zip(common, rare, strict=True)))

    return Example(exact.Tabular(rewards, GAMMA, np.full(STATE_COUNT, 1 / STATE_COUNT)), kernel, sample)


def run_gap_trial(n: int, seed: int) -> tuple[float, ...]:
    example = build_rare_action_example(seed)
    solution = exact.solve(example.model_class, *example.sample(n, np.random.default_rng([seed, n])))
    space, mdp = solution.space, example.model_class.mdp
    best_covered = FiniteMDP(mdp.rewards[:, :COVERED_ACTIONS], GAMMA, mdp.initial).compute_optimal_policy(
        example.truth[:, :COVERED_ACTIONS]
    )
    comparator = np.pad(best_covered, ((0, 0), (0, RARE_ACTIONS)))
    target, coefficient = space.value(comparator, example.truth), space.coverage(comparator, example.truth)
    return (
        solution.xi,
        coefficient,
        GAMMA * np.sqrt(coefficient * solution.xi) / (1 - GAMMA) ** 2,
        target - solution.lower,
        target - space.value(solution.policy, example.truth),
        target - space.value(space.mle_policy(), example.truth),
    )


def compute_policy_density_ratio(space: DiscreteSpace, policy: np.ndarray, truth: np.ndarray) -> float:
    return compute_density_ratio(space.compute_occupancy(policy, space.validate_model(truth)), space.data_fractions)


def fit_example(example: examples.Example, seed: int, n: int = N) -> DiscreteSpace:
    return example.model_class.fit(*example.sample(n, np.random.default_rng([seed, 1])))


def build_singular_knr(rank: int, dimension: int, stride: int = 1) -> tuple[examples.Example, np.ndarray]:
    """A KNR whose logged actions span `rank` of its features, and the best policy among those actions.

    The other actions span all the features, and are never logged. One cell in `stride` is logged.
    """
    rng = np.random.default_rng([FIRST_SEED, rank, dimension])
    grid = np.linspace(-2, 2, CELLS)
    x, force = np.meshgrid(grid, np.resize([-1.0, 1.0], ACTIONS), indexing="ij")
    phi = rng.normal(size=(CELLS, ACTIONS, dimension))
    phi[..., 0], phi[..., 1], phi[:, :LOGGED_ACTIONS, rank:] = x, force, 0
    weights = np.append([0.7, 0.4], np.zeros(dimension - 2))[None]
    rotation = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0]
    rewards, initial, edges = np.exp(-((x - 1) ** 2)), np.full(CELLS, 1 / CELLS), [(grid[1:] + grid[:-1]) / 2]
    knr = exact.KNR(rewards, examples.GAMMA, initial, phi @ rotation, edges, sigma=0.4, weight_bound=1)
    logged = (np.arange(CELLS)[:, None] % stride == 0) & (np.arange(ACTIONS) < LOGGED_ACTIONS)
    example = examples.build_gaussian_example(knr, weights @ rotation, grid[:, None], logged)
    covered = FiniteMDP(rewards[:, :LOGGED_ACTIONS], examples.GAMMA, initial)
    comparator = covered.compute_optimal_policy(knr.build_kernel(example.truth)[:, :LOGGED_ACTIONS])
    return example, np.pad(comparator, ((0, 0), (0, ACTIONS - LOGGED_ACTIONS)))


def compare_with_density_ratio() -> Iterator[list]:
    """The comparator is the uniform policy, which takes pairs that the data lack."""
    for name in ("finite", "linear", "mixture", "jin", "knr", "low-rank", "block", "factored"):
        example = examples.EXAMPLES[name](FIRST_SEED)
        space = fit_example(example, FIRST_SEED)
        uniform = np.full(space.data_fractions.shape, 1 / space.mdp.actions)
        yield [
            name,
            compute_policy_density_ratio(space, uniform, example.truth),
            space.coverage(uniform, example.truth),
        ]
    example, comparator = build_singular_knr(8, 320, stride=2)
    space = fit_example(example, FIRST_SEED)
    name = f"knr, covariance of rank {np.linalg.matrix_rank(space.covariance)} in {len(space.covariance)} dimensions"
    yield [
        name,
        compute_policy_density_ratio(space, comparator, example.truth),
        space.coverage(comparator, example.truth),
    ]


def compute_coefficient_ratios(seed: int) -> dict[str, float]:
    """Quotients of coefficients, for a random comparator and random data that reach every pair."""
    rng = np.random.default_rng(seed)
    quotients = {}

    def sample_inputs(name: str) -> tuple:
        example = examples.EXAMPLES[name](seed)
        shape = example.truth.shape[:2]
        data = examples.build_sampler(example.truth, rng.uniform(0.1, 1, shape))(N, rng)
        return example, data, rng.dirichlet(np.ones(shape[1]), shape[0])

    for name in ("finite", "linear", "mixture", "low-rank", "factored"):
        example, data, policy = sample_inputs(name)
        space = example.model_class.fit(*data)
        ratio = compute_policy_density_ratio(space, policy, example.truth)
        quotients[f"{name} / density ratio"] = space.coverage(policy, example.truth) / ratio
    (linear, truth, _), data, policy = sample_inputs("linear")
    mdp_parameters = linear.mdp.rewards, linear.mdp.gamma, linear.mdp.initial
    one_hot = np.eye(policy.size).reshape(*policy.shape, -1)
    for name, numerator, denominator in (
        ("one-hot features / density ratio", exact.JinLinear(*mdp_parameters, one_hot), exact.Tabular(*mdp_parameters)),
        ("linear as a mixture / linear", exact.LinearMixture(*mdp_parameters, linear.psi), linear),
    ):
        quotients[name] = numerator.fit(*data).coverage(policy, truth) / denominator.fit(*data).coverage(policy, truth)
    return quotients
