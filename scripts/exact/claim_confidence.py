"""The version space holds the truth, and the pessimistic value is below the true one, with probability 1 - delta."""

import numpy as np
from matplotlib.figure import Figure

from cppo_torch import exact
from cppo_torch.exact.problems.examples import EXAMPLES
from scripts.exact.common import create_panels, get_seeds, print_table

DATASETS, N, DELTA = 200, 2000, 0.05
CASES = [(name, "textbook") for name in EXAMPLES] + [
    (name, "calibrated") for name in ("tabular", "factored", "finite", "low-rank")
]


def run_trial(name: str, radius: str, seed: int) -> tuple[float, ...]:
    """Solve a random problem of the class `name` on a new dataset."""
    example = EXAMPLES[name](seed)
    data = example.sample(N, np.random.default_rng([seed, 1]))
    solution = exact.solve(example.model_class, *data, xi=radius, delta=DELTA, tolerance=1e-2)
    space = solution.space
    true = space.value(solution.policy, example.truth) + 1e-9 * space.scale
    mle_policy = space.mle_policy()
    return (
        solution.xi,
        space.distance(example.truth) / max(solution.xi, 1e-12),
        space.contains(example.truth),
        solution.lower <= true,
        solution.upper <= true,
        space.evaluate_policy(mle_policy, space.center).value
        <= space.value(mle_policy, example.truth) + 1e-9 * space.scale,
        (true - solution.lower) / space.scale,
    )


def run_experiment() -> Figure:
    results = {case: np.array([run_trial(*case, seed) for seed in get_seeds(DATASETS)]) for case in CASES}
    print_table(
        [
            "Class",
            "Radius",
            "Median xi",
            "Truth inside",
            "lower <= true",
            "upper <= true",
            "MLE's value <= true",
            "Slack",
        ],
        (
            [
                *case,
                np.median(runs[:, 0]),
                *(f"{rate:.1%}" for rate in runs[:, 2:6].mean(0)),
                f"{np.median(runs[:, 6]):.1%}",
            ]
            for case, runs in results.items()
        ),
    )
    figure, (left, right) = create_panels(2, height=4.2, sharey=True)
    rows = np.arange(len(CASES))
    left.boxplot([runs[:, 1] for runs in results.values()], positions=rows, orientation="horizontal", whis=(5, 95))
    left.axvline(1, color="grey")
    left.set(
        xlabel="the truth's distance from the MLE, over xi (whiskers: 5% and 95%)", title="Inside the version space"
    )
    left.set_yticks(rows, [", ".join(case) for case in CASES])
    left.invert_yaxis()
    for column, marker, label in (4, "o", "CPPO's worst value found"), (5, "x", "the MLE's value for its best policy"):
        right.plot([runs[:, column].mean() for runs in results.values()], rows, marker, label=label)
    right.axvline(1 - DELTA, color="grey")
    right.set(xlabel=f"fraction of {DATASETS} datasets (line: 1 - delta)", title="At or below the true value")
    figure.legend(loc="outside lower right", ncols=2, frameon=False)
    return figure
