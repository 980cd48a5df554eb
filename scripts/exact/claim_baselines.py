"""CPPO beside MLE planning, pessimistic value iteration, the rectangular robust MDP and PS-PO, on the same data."""

from collections.abc import Callable

import numpy as np
from matplotlib.figure import Figure

from cppo_torch import exact
from cppo_torch.exact.problems.examples import Example, build_tabular_example
from cppo_torch.exact.problems.toy_text import ToyTextEnvironment
from scripts.exact.common import create_panels, get_seeds, print_table
from tests.helpers.exact_experiments import build_rare_action_example

# For each: the problem from a seed, the number of transitions, and the number of datasets.
PROBLEMS: dict[str, tuple[Callable[[int], Example], int, int]] = {
    "Rare actions": (build_rare_action_example, 2000, 40),
    "Random": (build_tabular_example, 300, 40),
    "FrozenLake": (lambda _: ToyTextEnvironment("frozenlake").build_example(), 2000, 20),
    "Slippery cliff": (lambda _: ToyTextEnvironment("cliffwalking-slippery").build_example(), 5000, 20),
    "Rainy Taxi": (lambda _: ToyTextEnvironment("taxi-rainy").build_example(), 30_000, 10),
}


def compute_losses(example: Example, n: int, seed: int) -> dict[str, float]:
    """Return each method's suboptimality in the true model."""
    data = example.sample(n, np.random.default_rng([seed, 1]))
    space = example.model_class.fit(*data, xi="calibrated")
    policies = {
        "CPPO, calibrated": exact.maximise(space).policy,
        "CPPO, textbook": exact.solve(example.model_class, *data).policy,
        "MLE planning": space.mle_policy(),
        "Pessimistic VI": exact.pessimistic_value_iteration(space),
        "Pessimistic VI, x 0.01": exact.pessimistic_value_iteration(space, scale=0.01),
        "Rectangular": exact.rectangular_robust(space),
        "Rectangular, x 0.1": exact.rectangular_robust(space, scale=0.1),
        "PS-PO": exact.ps_po(space, steps=100, seed=seed).policy,
        "Behavior policy": space.estimate_behavior_policy(),
    }
    best = space.value(space.compute_optimal_policy(example.truth), example.truth)
    return {name: best - space.value(policy, example.truth) for name, policy in policies.items()}


def run_experiment() -> Figure:
    figure, axes = create_panels(len(PROBLEMS), sharey=True)
    columns = []
    for panel, (problem, (build_example, n, datasets)) in zip(axes, PROBLEMS.items(), strict=True):
        runs = [compute_losses(build_example(seed), n, seed) for seed in get_seeds(datasets)]
        methods, table = list(runs[0]), np.array([list(run.values()) for run in runs])
        means, errors = table.mean(0), table.std(0, ddof=1) / np.sqrt(datasets)
        columns.append([f"{mean:.3g} ± {error:.1g}" for mean, error in zip(means, errors, strict=True)])
        panel.barh(methods, means, xerr=errors, color=["C1" if "CPPO" in name else "C0" for name in methods])
        panel.set(title=f"{problem}, n = {n:,}", xlabel="loss to the optimum")
    axes[0].invert_yaxis()
    print_table(["Method", *PROBLEMS], zip(methods, *columns, strict=True))
    return figure
