"""A solution's metrics, as text and as files."""

import csv
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from cppo_torch.common.atomic_write import write_atomically
from cppo_torch.common.text import escape_formula, format_fields
from cppo_torch.exact.models.discrete import DiscreteSpace
from cppo_torch.exact.solver import Solution

VACUOUS_RADIUS = 4
REFERENCE_LABELS = {"mle_value": "in the MLE", "true_value": "in the true model", "optimal_value": "the true optimum"}


def summarize_solution(solution: Solution, truth: Any = None) -> dict[str, Any]:
    """Return the solution's metrics. Those that require the true model are None without `truth`."""
    space, policy, has_truth = solution.space, solution.policy, truth is not None
    return {
        "n": space.n,
        "xi": solution.xi,
        "lower": solution.lower,
        "upper": solution.upper,
        "certified": solution.certified,
        "scale": space.scale,
        "coverage": solution.coverage,
        "mle_value": space.evaluate_policy(policy, space.center).value,
        "true_value": space.value(policy, truth) if has_truth else None,
        "optimal_value": space.value(space.compute_optimal_policy(truth), truth) if has_truth else None,
        "truth_inside": space.contains(truth) if has_truth else None,
    }


def get_reference_values(result: dict[str, Any]) -> dict[str, float]:
    return {name: result[key] for key, name in REFERENCE_LABELS.items() if result[key] is not None}


def format_result(solution: Solution, result: dict[str, Any], output_directory: Path) -> str:
    discrete = isinstance(solution.space, DiscreteSpace)
    width = f"{(solution.upper - solution.lower) / result['scale']:.2%} of the {'value range' if discrete else 'cost'}"
    if solution.certified:
        worst = f"between {solution.lower:.6g} and {solution.upper:.6g} (the width is {width})"
    elif solution.upper == -np.inf:
        worst = "minus infinity: some model in the version space makes the policy unstable"
    else:
        worst = f"at most {solution.upper:.6g}; no lower bound was found"
    radius = f"{solution.xi:.4g} ({result['radius']})"
    if discrete and solution.xi >= VACUOUS_RADIUS:
        radius += f"; {VACUOUS_RADIUS} or more excludes no model"
    lines = {
        "data": f"{result['n']:,} transitions",
        "xi": radius,
        "worst value": worst,
        "value": ", ".join(f"{value:.6g} {name}" for name, value in get_reference_values(result).items()),
        "coverage": f"{solution.coverage:.4g}",
    }
    if solution.certified:
        lines["guarantee"] = _format_guarantee(result)
    if result["truth_inside"] is not None:
        lines["true model"] = "inside the version space" if result["truth_inside"] else "not shown to be inside"
    if result["notes"]:
        lines["notes"] = "\n".join(result["notes"])
    return format_fields(lines | {"files": str(output_directory)})


def _format_guarantee(result: dict[str, Any]) -> str:
    claim = f"the true value is at least {result['lower']:.6g}"
    if result["confidence"] < 1:
        claim += f" with probability {result['confidence']:g}"
    return f"{claim} (proven)" if result["proven"] else "\n- ".join([f"{claim}, assuming that", *result["assumptions"]])


def write_result(path: Path, result: dict[str, Any]) -> None:
    """JSON has no infinity, so an infinite metric is written as null."""
    finite = {key: None if isinstance(value, float) and np.isinf(value) else value for key, value in result.items()}
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(json.dumps(finite, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def write_policy(path: Path, policy: dict[str, list[float]], actions: Sequence[str]) -> None:
    """Write one row for each state of `policy`, and one column for each of `actions`."""
    with write_atomically(path) as temporary_path, temporary_path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["state", *map(escape_formula, actions)])
        writer.writerows([escape_formula(state), *row] for state, row in policy.items())
