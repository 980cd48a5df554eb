"""Refined coefficients stay finite where the density ratio does not, and the error follows the covariance's rank."""

from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cppo_torch import exact
from cppo_torch.exact.problems import examples
from scripts.exact.common import FIRST_SEED, create_panels, get_seeds, print_table
from tests.helpers.exact_experiments import (
    N,
    build_singular_knr,
    compare_with_density_ratio,
    compute_coefficient_ratios,
    compute_policy_density_ratio,
    fit_example,
)

PROBLEM_COUNT, DATASET_COUNT = 100, 10
FACTORS = range(2, 10)
RANKS, DIMENSIONS = (2, 8, 32), (40, 80, 160, 320)


def plot_ratios(axes: Axes) -> None:
    runs = [compute_coefficient_ratios(seed) for seed in get_seeds(PROBLEM_COUNT)]
    quotients = {name: np.array([run[name] for run in runs]) for name in runs[0]}
    print_table(
        ["Quotient", "Minimum", "Median", "Maximum"],
        ([name, *(f"{q:.6f}" for q in np.quantile(values, [0, 0.5, 1]))] for name, values in quotients.items()),
    )
    labels = [name.replace(" / ", " /\n") for name in quotients]
    axes.boxplot(list(quotients.values()), tick_labels=labels, orientation="horizontal", whis=(0, 100))
    axes.set(title="Relations between coefficients", xlabel=f"quotient, on {PROBLEM_COUNT} problems")
    axes.invert_yaxis()


def compute_factored_coefficients(factors: int) -> tuple[float, float]:
    """In the data each factor is 1 with probability 0.3, independently. The comparator is the optimal policy."""
    example = examples.build_factored_example(FIRST_SEED, factors)
    active_count = np.sum(np.unravel_index(np.arange(2**factors), [2] * factors), axis=0)
    distribution = np.repeat((0.3**active_count * 0.7 ** (factors - active_count))[:, None], 2, axis=1)
    space = fit_example(
        example._replace(sample=examples.build_sampler(example.truth, distribution)), FIRST_SEED, 2_000_000
    )
    policy = space.compute_optimal_policy(example.truth)
    return compute_policy_density_ratio(space, policy, example.truth), space.coverage(policy, example.truth)


def plot_factors(axes: Axes) -> None:
    curves = dict(
        zip(["Density ratio", "Factored"], np.transpose([*map(compute_factored_coefficients, FACTORS)]), strict=True)
    )
    print_table(["Factors", *map(str, FACTORS)], ([name, *curve] for name, curve in curves.items()))
    for name, curve in curves.items():
        axes.semilogy(FACTORS, curve, "o-", label=name)
    axes.set(title="Factors", xlabel="binary factors", ylabel="coefficient")
    axes.legend(frameon=False)


def compute_knr_errors(rank: int, dimension: int) -> np.ndarray:
    example, comparator = build_singular_knr(rank, dimension)
    runs = []
    for seed in get_seeds(DATASET_COUNT):
        solution = exact.maximise(space := fit_example(example, seed, 10 * N))
        target, true = (space.value(policy, example.truth) for policy in (comparator, solution.policy))
        runs.append([solution.xi, target - solution.lower, target - solution.upper, target - true])
    return np.mean(runs, axis=0)


def plot_rank(axes: Axes) -> None:
    errors = {case: compute_knr_errors(*case) for case in product(RANKS, DIMENSIONS)}
    header = ["Rank", "Dimension", "xi", "Comparator - lower", "Comparator - upper", "True gap"]
    print_table(header, ([*case, *row] for case, row in errors.items()))
    for index, rank in enumerate(RANKS):
        _, by_lower, by_upper, _ = np.transpose([errors[rank, dimension] for dimension in DIMENSIONS])
        axes.loglog(DIMENSIONS, by_upper, "o-", color=f"C{index}", label=f"rank {rank}")
        axes.loglog(DIMENSIONS, by_lower, ":", color=f"C{index}")
    axes.set_xticks(DIMENSIONS, map(str, DIMENSIONS))
    axes.set_xticks([], minor=True)
    axes.set(title="Rank and dimension in a KNR", xlabel="features", ylabel="comparator - upper (dotted: - lower)")
    axes.legend(frameon=False, loc=(0.05, 0.6))


def run_experiment() -> Figure:
    print_table(["Class", "Density ratio", "Its own coefficient"], compare_with_density_ratio())
    figure, axes = create_panels(3)
    for plot, panel in zip((plot_factors, plot_ratios, plot_rank), axes, strict=True):
        plot(panel)
    return figure
