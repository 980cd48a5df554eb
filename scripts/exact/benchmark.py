"""Measure the tables of docs/benchmarks/exact-solver.md. Times are process CPU seconds: use one BLAS thread."""

import argparse
import re
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from multiprocessing import get_context
from pathlib import Path
from time import process_time

import numpy as np

from cppo_torch import exact
from cppo_torch.exact.bounds.rectangular import sort_entries_by_value
from cppo_torch.exact.core.mdp import SparseKernel
from cppo_torch.exact.optimization.l1_ball import L1Ball
from cppo_torch.exact.problems.examples import EXAMPLES, Example, build_sampler
from cppo_torch.exact.problems.toy_text import ENVIRONMENTS, ToyTextEnvironment
from scripts.exact.common import FIRST_SEED, get_seeds, measure_cpu_seconds, print_table
from tests.helpers import exact_reference as reference

XI = 0.03


def _run_small_trial(seed: int) -> list[float]:
    mdp, data = reference.generate_problem(seed)
    seconds, solution = measure_cpu_seconds(lambda: exact.solve(exact.Tabular(*mdp), *data, xi=XI))
    reference_value = reference.compute_worst_value(mdp, data, solution.policy, XI)
    deterministic_values = [
        reference.compute_worst_value(mdp, data, np.eye(2)[list(row)], XI) for row in product(range(2), repeat=3)
    ]
    width = 100 * (solution.upper - solution.lower) * (1 - mdp[1])
    return [
        width,
        reference_value - solution.lower,
        solution.upper - reference_value,
        reference_value - max(deterministic_values),
        seconds,
    ]


def benchmark_brackets() -> None:
    """Three states, two actions and 150 samples, against SLSQP on the whole kernel."""
    runs = np.array([_run_small_trial(seed) for seed in get_seeds(100)])
    names = [
        "Width, % of 1 / (1 - gamma)",
        "SLSQP's worst value - lower",
        "upper - SLSQP's worst value",
        "Lead over the best deterministic policy, by SLSQP",
        "Seconds",
    ]
    quantiles = np.quantile(runs, [0, 0.5, 1], axis=0).T
    print_table(
        ["", "Minimum", "Median", "Maximum"], ([name, *row] for name, row in zip(names, quantiles, strict=True))
    )
    print(f"A stochastic policy leads by over 1e-4 on {(runs[:, 3] > 1e-4).sum()} of {len(runs)} problems\n")


def _measure_solver(example: Example, n: int, xi: str, dataset_count: int) -> list:
    """Medians of xi, the bracket, its width, the true and optimal values, and seconds."""
    runs = []
    for seed in get_seeds(dataset_count):
        data = example.sample(n, np.random.default_rng(seed))
        seconds, solution = measure_cpu_seconds(lambda data=data: exact.solve(example.model_class, *data, xi=xi))
        space, width = solution.space, solution.upper - solution.lower
        values = [
            space.value(policy, example.truth)
            for policy in (solution.policy, space.compute_optimal_policy(example.truth))
        ]
        runs.append([solution.xi, solution.lower, solution.upper, 100 * width / space.scale, *values, seconds])
    return list(np.median(runs, axis=0))


SOLVER_COLUMNS = ["xi", "lower", "upper", "Width, %", "True value", "Optimum", "Seconds"]


def benchmark_classes() -> None:
    rows = (
        [name, f"{n:,}", *_measure_solver(build_example(0), n, "textbook", 5)]
        for name, build_example in EXAMPLES.items()
        for n in (1000, 100_000)
    )
    print_table(["Example", "n", *SOLVER_COLUMNS], rows)


def benchmark_environments() -> None:
    cases = [(name, "tabular", "calibrated") for name in ENVIRONMENTS]
    cases += [
        ("taxi", "tabular", "textbook"),
        ("taxi-rainy", "tabular", "textbook"),
        ("taxi-rainy", "mixture", "textbook"),
    ]
    rows = (
        [name, model, xi, *_measure_solver(ToyTextEnvironment(name).build_example(model), 100_000, xi, 5)]
        for name, model, xi in cases
    )
    print_table(["Environment", "Class", "Radius", *SOLVER_COLUMNS], rows)


def _measure_calibration() -> Iterator[list]:
    for name in ("frozenlake", "cliffwalking-slippery", "taxi", "taxi-rainy"):
        example = ToyTextEnvironment(name).build_example()
        for n in (1000, 100_000):
            runs = []
            for seed in get_seeds(200):
                space = example.model_class.fit(*example.sample(n, np.random.default_rng(seed)), xi="calibrated")
                runs.append([space.compute_textbook_radius(0.05), space.xi, space.distance(example.truth)])
            _, radii, distances = np.transpose(runs)
            yield [name, f"{n:,}", *np.median(runs, axis=0), f"{(distances <= radii).mean():.1%}"]


def benchmark_calibration() -> None:
    header = ["Environment", "n", "Textbook xi", "Calibrated xi", "The truth's distance", "Truth inside"]
    print_table(header, _measure_calibration())


def _get_peak_megabytes() -> int:
    """Linux only. `getrusage` would report the parent's peak, which a new process inherits."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


def _measure_scale(states: int) -> list:
    """Four actions, three random successors a pair, and 250 samples a pair."""
    rng, pairs = np.random.default_rng(FIRST_SEED), 4 * states
    distributions = rng.dirichlet(np.ones(3), pairs).ravel()
    truth = SparseKernel(np.arange(3 * pairs) // 3, rng.integers(states, size=3 * pairs), distributions)
    model_class = exact.Tabular(rng.random((states, 4)), 0.95, np.full(states, 1 / states))
    row = _measure_solver(
        Example(model_class, truth, build_sampler(truth, np.ones((states, 4)))), 250 * pairs, "calibrated", 1
    )
    return [f"{states:,}", f"{250 * pairs:,}", *row, _get_peak_megabytes()]


def benchmark_scale() -> None:
    """Each size has a process of its own, so that the peak memory is its own."""
    with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
        print_table(
            ["States", "n", *SOLVER_COLUMNS, "Peak MB"], pool.map(_measure_scale, (10, 50, 200, 1000, 2000, 5000))
        )


def _measure_milliseconds(function: Callable[[], object], repeats: int) -> float:
    return 1000 * min(timeit.repeat(function, timer=process_time, number=repeats, repeat=3)) / repeats


def _measure_inner_step(states: int, actions: int, seed: int) -> list[float]:
    import cvxpy  # here, so that it is not counted in the peak memory of `scale`

    mdp, data = reference.generate_problem(seed, states, actions, 25 * states * actions)
    mle, data_fractions = reference.estimate_mle(mdp, data)
    rng = np.random.default_rng(seed)
    weights, values = rng.random(data_fractions.size), rng.random(states)
    ball = L1Ball(SparseKernel.from_dense(mle), data_fractions.ravel(), XI)

    def solve_directly() -> SparseKernel:
        entries = sort_entries_by_value(ball.center, values)
        return entries.move_mass(ball.solve_linear_subproblem(entries, weights)[0], int(values.argmin()))

    def solve_with_cvxpy() -> float:
        return reference.build_convex_step(
            mle.reshape(-1, states), data_fractions.ravel(), XI, np.outer(weights, values)
        ).solve("CLARABEL")

    costs = cvxpy.Parameter((data_fractions.size, states), value=np.outer(weights, values))
    compiled = reference.build_convex_step(mle.reshape(-1, states), data_fractions.ravel(), XI, costs)
    rows, columns, mass = solve_directly()
    difference = abs((weights[rows] * mass) @ values[columns] / compiled.solve("CLARABEL") - 1)
    repeats = max(1, 300 // mle.size)
    times = (
        _measure_milliseconds(solve_directly, 100),
        _measure_milliseconds(solve_with_cvxpy, repeats),
        _measure_milliseconds(lambda: compiled.solve("CLARABEL"), repeats),
    )
    return [*times, times[1] / times[0], times[2] / times[0], difference]


def benchmark_inner_step() -> None:
    """The linear minimisation over the ball, against CVXPY with Clarabel: built anew, and compiled beforehand."""
    rows = (
        [
            f"{states} x {actions}",
            *np.median([_measure_inner_step(states, actions, seed) for seed in get_seeds(5)], axis=0),
        ]
        for states, actions in ((3, 2), (10, 4), (50, 4))
    )
    header = [
        "States x actions",
        "Ours, ms",
        "CVXPY, ms",
        "Compiled, ms",
        "Ratio",
        "Ratio, compiled",
        "Relative difference",
    ]
    print_table(header, rows)


def main() -> None:
    parts = {
        part.__name__.removeprefix("benchmark_"): part
        for part in (
            benchmark_brackets,
            benchmark_classes,
            benchmark_environments,
            benchmark_calibration,
            benchmark_scale,
            benchmark_inner_step,
        )
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    for name in parser.parse_args().only:
        print(f"## {name}\n")
        parts[name]()


if __name__ == "__main__":
    main()
