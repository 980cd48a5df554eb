"""Build the tables of a report."""

import math
from collections import Counter
from itertools import combinations
from typing import Any

import numpy as np

from cppo_torch.common.outcomes import OUTCOME_NAMES
from cppo_torch.reporting import published
from cppo_torch.reporting.formats import BoldText, Table, format_cell
from cppo_torch.reporting.grouping import group_runs
from cppo_torch.reporting.records import Run
from cppo_torch.reporting.statistics import (
    compute_improvement_probability,
    compute_interval,
    compute_iqm,
    group_comparable_returns,
    group_comparable_scores,
)

RESULT_COLUMNS = ("score", "return_mean", "pessimistic_value", "xi", "constraint", "updates", "seconds")
MAX_COMPARED_METHODS = 8


def build_summary_tables(runs: list[Run]) -> list[Table]:
    """Return the summary tables that have at least one row."""
    counted_runs = [run for run in runs if run.is_counted]
    tables = build_benchmark_tables(counted_runs)
    last_checkpoints = [run.select_last_checkpoint() for run in counted_runs]
    if last_checkpoints != counted_runs:
        tables = [table._replace(title=f"{table.title}, delivered policy") for table in tables]
        tables += [
            table._replace(title=f"{table.title}, last checkpoint")
            for table in build_benchmark_tables(last_checkpoints)
        ]
    tables += [build_verdicts_table(counted_runs), build_published_table(counted_runs), build_failures_table(runs)]
    return [table for table in tables if table.rows]


def build_benchmark_tables(runs: list[Run]) -> list[Table]:
    return [build_results_table(runs), build_aggregates_table(runs), build_improvement_table(runs)]


def build_results_table(runs: list[Run]) -> Table:
    methods = sorted({run.method for run in runs})
    rows, score_means = [], []
    for dataset, dataset_runs in group_runs(runs, lambda run: run.dataset).items():
        groups = [[run for run in dataset_runs if run.method == method] for method in methods]
        means = [compute_mean_performance(group) for group in groups]
        is_scored = any(run.score is not None for run in dataset_runs)
        cells = mark_best(list(map(format_seed_summary, groups)), means)
        rows.append([dataset, "score" if is_scored else "return", *cells])
        if is_scored and not np.isnan(means).any():
            score_means.append(means)
    note = "Mean ± standard deviation over the finished seeds, whose number is in brackets."
    if has_footer := len(score_means) > 1:
        means = np.mean(score_means, 0).tolist()
        rows.append([f"Mean of {len(score_means)}", "score", *mark_best(list(map(format_cell, means)), means)])
        note += " The last row averages the scored datasets on which every method has a finished seed."
    return Table("Results", note, ["Dataset", "Scale", *methods], rows, has_footer)


def compute_mean_performance(runs: list[Run]) -> float:
    values = [run.performance for run in runs if run.performance is not None]
    return float(np.mean(values)) if values else math.nan


def mark_best(cells: list[str], means: list[float]) -> list[str]:
    """Return `cells`, with those whose mean prints as the highest in bold, if at least two means are not NaN."""
    if np.isfinite(means).sum() < 2:
        return cells
    best = format_cell(np.nanmax(means))
    return [BoldText(cell) if format_cell(mean) == best else cell for cell, mean in zip(cells, means, strict=True)]


def format_seed_summary(runs: list[Run]) -> str:
    values, parts = [run.performance for run in runs if run.performance is not None], []
    if values:
        std = f" ± {format_cell(np.std(values, ddof=1))}" if len(values) > 1 else ""
        parts.append(f"{format_cell(np.mean(values))}{std} ({len(values)})")
    statuses = Counter(
        "not scored" if run.status == "finished" else run.status for run in runs if run.performance is None
    )
    return ", ".join(parts + [f"{count} {status}" for status, count in sorted(statuses.items())])


def build_aggregates_table(runs: list[Run]) -> Table:
    rows = []
    for method, strata in group_comparable_scores(runs).items():
        seconds = [run.result["seconds"] for run in runs if run.method == method and run.result]
        interval = compute_interval(compute_iqm, strata)
        rows.append(
            [
                method,
                round(float(np.mean([stratum.mean() for stratum in strata])), 1),
                round(float(compute_iqm(*strata)), 1),
                interval and "{:.1f} to {:.1f}".format(*interval),
                len(strata),
                sum(map(len, strata)),
                round(np.median(seconds)) if seconds else None,
            ]
        )
    note = (
        "Over the scored datasets that every method ran; a failed run counts as 0. "
        "IQM is the mean of the middle half of runs, with a stratified bootstrap interval."
    )
    header = ["Method", "Mean", "IQM", "95% interval", "Datasets", "Runs", "Median seconds"]
    return Table("Aggregates", note, header, rows)


def build_improvement_table(runs: list[Run]) -> Table:
    returns = group_comparable_returns(runs)
    win_counts = {
        method: sum(compute_improvement_probability(*strata, *other) for other in returns.values())
        for method, strata in returns.items()
    }
    methods = sorted(returns, key=lambda method: -win_counts[method])[:MAX_COMPARED_METHODS]
    rows = []
    for method, other_method in combinations(methods, 2):
        strata = returns[method] + returns[other_method]
        interval = compute_interval(compute_improvement_probability, strata)
        probability = f"{compute_improvement_probability(*strata):.2f}"
        rows.append([method, other_method, probability, interval and "{:.2f} to {:.2f}".format(*interval)])
    note = (
        "The probability that a run of one method has a higher return than a run of the other, averaged over the "
        "datasets that every method ran; a failed run loses."
    )
    if len(returns) > len(methods):
        note += f" Only the best {len(methods)} methods are listed."
    return Table("Probability of improvement", note, ["Method", "Over", "Probability", "95% interval"], rows)


def build_verdicts_table(runs: list[Run]) -> Table:
    rows: list[list[Any]] = []
    finished_runs = [run for run in runs if run.status == "finished"]
    for labels, group in group_runs(finished_runs, lambda run: (run.dataset, run.method)).items():
        counts = Counter(run.verdict for run in group)
        fallback_count = sum(bool(run.result.get("fallback")) for run in group)
        if counts[None] < len(group):
            rows.append([*labels, *(counts[verdict] for verdict in OUTCOME_NAMES), counts[None], fallback_count])
    note = (
        "Finished runs by their offline verdict against the logged behavior. "
        "A fallback is a run that delivered the clone of the logged behaviour."
    )
    header = ["Dataset", "Method", *map(str.capitalize, OUTCOME_NAMES), "No verdict", "Fallbacks"]
    return Table("Verdicts", note, header, rows)


def build_published_table(runs: list[Run]) -> Table:
    scores = {
        run.dataset: values for run in runs if (values := published.get_published_scores(run.source, run.row_count))
    }
    rows: list[list[Any]] = [[dataset, *values] for dataset, values in scores.items()]
    return Table("Published scores", f"From {published.SOURCE}.", ["Dataset", *published.METHODS], rows)


def build_failures_table(runs: list[Run]) -> Table:
    rows: list[list[Any]] = [[run.directory, run.status, run.error] for run in runs if run.status != "finished"]
    note = "Run the sweep again to retry failed and unfinished runs. Duplicate and damaged runs are not counted."
    return Table("Other runs", note, ["Directory", "Status", "Error"], rows)


def build_runs_table(runs: list[Run]) -> Table:
    records = [describe_run(run) for run in runs]
    note = "Seconds include the model's fit, unless it came from the cache."
    return Table("Every run", note, list(records[0]), [list(record.values()) for record in records])


def describe_run(run: Run) -> dict[str, Any]:
    """Return the run's row of report.csv. Users' programs read its columns by name and by index, so append new ones."""
    last_checkpoint = run.select_last_checkpoint()
    return {
        "dataset": run.dataset,
        "method": run.method,
        "seed": run.seed,
        "status": run.status,
        **{key: run.result.get(key) for key in RESULT_COLUMNS},
        "folder": run.directory,
        "last_score": last_checkpoint.score,
        "last_return_mean": last_checkpoint.result.get("return_mean"),
        "verdict": run.verdict,
        "fallback": run.result.get("fallback"),
        "explanation": run.result.get("verdict"),
    }
