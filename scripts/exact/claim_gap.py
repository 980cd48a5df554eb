"""Under partial coverage the gap to a covered comparator falls as n^-1/2 or faster, where planning in the MLE fails."""

import numpy as np
from matplotlib.figure import Figure

from scripts.exact.common import create_panels, get_seeds, print_table
from tests.helpers.exact_experiments import GAMMA, run_gap_trial

PROBLEM_COUNT = 100
SIZES = [20_000, 60_000, 200_000, 600_000, 2_000_000]


def run_experiment() -> Figure:
    results = np.array([[run_gap_trial(n, seed) for seed in get_seeds(PROBLEM_COUNT)] for n in SIZES])
    means = results.mean(1)
    names = ["Bound", "Comparator - lower", "CPPO's gap", "MLE planning's gap"]
    violation_counts = (results[..., 4] > results[..., 2]).sum(1)
    print_table(
        ["n", "xi", "C", *names, "Runs over the bound"],
        ([f"{n:,}", *row, count] for n, row, count in zip(SIZES, means, violation_counts, strict=True)),
    )
    slopes = np.polyfit(np.log(SIZES), np.log(means[:, 2:]), 1)[0]
    print_table(["", *names], [["Slope in log n", *slopes]])
    print(f"Largest bound {results[..., 2].max():.3g}; value range {1 / (1 - GAMMA):.3g}\n")
    figure, axes = create_panels(1, height=4)
    axes.axhline(1 / (1 - GAMMA), color="grey", linestyle=":", label="Value range")
    for name, curve, slope in zip(names, means[:, 2:].T, slopes, strict=True):
        axes.loglog(SIZES, curve, "o-", label=f"{name}, slope {slope:.2f}")
    axes.set(xlabel="transitions", ylabel=f"mean over {PROBLEM_COUNT} problems", title="Gap to the best covered policy")
    figure.legend(loc="outside right center", frameon=False)
    return figure
