"""Solve a `Problem` with a named method, and write its result files."""

import time
from pathlib import Path
from typing import Any

from cppo_torch.exact.baselines import pessimistic_value_iteration, ps_po, rectangular_robust
from cppo_torch.exact.interface import VersionSpace
from cppo_torch.exact.models.lqr import LQR
from cppo_torch.exact.output import plot, report
from cppo_torch.exact.problems.problem import Problem
from cppo_torch.exact.solver import Solution, assess, maximise


def solve_problem(
    name: str, problem: Problem, method: str, xi: float | str, delta: float, tolerance: float, seed: int
) -> tuple[Solution, dict[str, Any]]:
    """Return the solution of `method`, and the contents of `result.json`.

    With estimated rewards, `lower` uses their lower confidence bounds, and every other value uses their means.
    """
    start_time = time.perf_counter()
    space = problem.model_class.fit(*problem.data, xi, delta)
    pessimistic_space, planning_space = (
        model_class.fit(*problem.data, space.xi) if model_class else space
        for model_class in (problem.pessimistic_class, problem.planning_class)
    )
    methods = {
        "cppo": lambda: maximise(planning_space, tolerance).policy,
        "ps-po": lambda: ps_po(space, seed=seed).policy,
        "mle": space.mle_policy,
        "pevi": lambda: pessimistic_value_iteration(planning_space, delta),
        "robust": lambda: rectangular_robust(planning_space, delta),
    }
    if method == "cppo" and planning_space is pessimistic_space:
        solution = maximise(space, tolerance)  # its bracket reuses the local minima of the search
    else:
        solution = assess(pessimistic_space, methods[method](), tolerance)
    if problem.pessimistic_class:
        solution = solution.replace_space(space)
    assumptions = _list_assumptions(problem, space, xi)
    result = {
        "problem": name,
        "class": type(problem.model_class).__name__,
        "method": method,
        "radius": f"{xi}, delta={delta:g}" if isinstance(xi, str) else "given",
        "seconds": time.perf_counter() - start_time,
        **report.summarize_solution(solution, problem.truth),
        "proven": solution.certified and not assumptions,
        "assumptions": assumptions,
        "confidence": max(0.0, 1 - delta * (isinstance(xi, str) + bool(problem.pessimistic_class))),
        "notes": problem.notes,
    }
    if problem.user_structure:
        result["truth_inside"] = None  # a small distance to the MLE does not show that the class contains the truth
    return solution, result


def _list_assumptions(problem: Problem, space: VersionSpace, xi: float | str) -> list[str]:
    """Return the unproven conditions under which `lower` bounds the policy's true value."""
    assumptions = list(problem.assumptions)
    if problem.user_structure:
        assumptions.append("the class contains the true model")
    if not isinstance(xi, str):
        assumptions.append(f"the true model is within xi={xi:g} of the MLE")
    elif caveat := space.get_radius_caveat(xi):
        assumptions.append(f"the {xi} radius is large enough ({caveat})")
    return assumptions


def write_outputs(output_directory: Path, problem: Problem, solution: Solution, result: dict[str, Any]) -> None:
    """Write `policy.csv`, `solution.png` and, last, `result.json`. Each write is atomic."""
    policy = solution.policy.T if isinstance(problem.model_class, LQR) else solution.policy
    states = problem.state_names or list(map(str, range(policy.shape[0])))
    actions = problem.action_names or list(map(str, range(policy.shape[1])))
    rows, uniform = dict(zip(states, policy.tolist(), strict=False)), [1 / len(actions)] * len(actions)
    rows = {state: rows.get(state, uniform) for state in problem.output_state_names or states}
    report.write_policy(output_directory / "policy.csv", rows, actions)
    title = f"{Path(result['problem']).name}: {result['method']}, {result['n']:,} transitions, xi = {solution.xi:.3g}"
    reference_values = report.get_reference_values(result)
    plot.plot_solution(solution, output_directory / "solution.png", title, reference_values, states, actions)
    report.write_result(output_directory / "result.json", result)
