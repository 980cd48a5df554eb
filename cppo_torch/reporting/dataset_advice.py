"""Suggest column roles for a log, and measure its excitation. Both use linear regression, so they are heuristics."""

import math

import numpy as np

from cppo_torch.data.dataset import Dataset

MAX_ROWS, MAX_COLUMNS = 20_000, 128
MIN_ROWS_PER_COEFFICIENT = 20
MAX_CHANGE_RATIO = 0.1  # a column that changes in at most this fraction of the steps is piecewise constant
MAX_Z_SCORE = 5.0  # of a chi-squared statistic; below it, the other columns do not help to predict a column
MIN_TRACKING_CORRELATION = 0.5
MAX_EXPLAINED_RATIO = 0.95  # of an action's variance; above it, the log lacks excitation


def format_advice(data: Dataset) -> dict[str, str]:
    """Return the fields of `cppo inspect` about roles and excitation. There are none for too few rows."""
    spec = data.spec
    indices = np.flatnonzero(data.has_next_observation)
    column_count = len(spec.observation_names) + len(spec.action_names)
    if column_count > MAX_COLUMNS or len(indices) < MIN_ROWS_PER_COEFFICIENT * (column_count + 1):
        return {}
    if len(indices) > MAX_ROWS:  # a stride could alias with a periodic column
        indices = np.random.default_rng(0).choice(indices, MAX_ROWS, replace=False)
    advice = {}
    if spec.task is None and (arguments := suggest_roles(data, indices)):
        advice["suggested roles"] = " ".join(arguments)
    explained = {} if spec.choices else compute_explained_ratios(data, indices)
    if confounded := [f"{ratio:.0%} of {name}" for name, ratio in explained.items() if ratio > MAX_EXPLAINED_RATIO]:
        advice["excitation"] = (
            f"low: the observations explain {', '.join(confounded)}, so the model may confuse their effects.\n"
            "Declare any set points. In the next log, add random steps to each of these actions, independently of "
            "the observations,\nof about a third of its std and held for several steps"
        )
    return advice


def suggest_roles(data: Dataset, indices: np.ndarray) -> list[str]:
    """Return command-line arguments for the undeclared roles that the transitions `indices` suggest."""
    spec = data.spec
    rows, size = data.observations[indices].astype(float), spec.sizes[0]
    changes = data.next_observations[indices, :size] - rows[:, :size]
    inputs = np.column_stack([rows, data.actions[indices]])
    is_piecewise_constant = (changes != 0).mean(0) <= MAX_CHANGE_RATIO
    roles: dict[str, list[str]] = {"set_points": [], "exogenous": [], "periodic": []}
    for index, name in enumerate(spec.observation_names[:size]):
        if not changes[:, index].any() or "=" in name:
            continue
        period = detect_period(changes[:, index])
        label = name if name.isidentifier() else str(index)
        if period and index not in spec.cycle_lengths:
            roles["periodic"].append(f"{label}:{period:g}")
        if index in (*spec.set_points, *spec.exogenous):
            continue
        if (
            not period
            and is_piecewise_constant[index]
            and is_tracked(rows[:, index], rows[:, :size][:, ~is_piecewise_constant])
        ):
            roles["set_points"].append(label)
        elif period or is_autonomous(changes[:, index], inputs, spec.include_lags([index])):
            roles["exogenous"].append(label)
    templates = {"set_points": "set_points=[{}]", "exogenous": "exogenous=[{}]", "periodic": "'periodic={{{}}}'"}
    return [templates[role].format(",".join(labels)) for role, labels in roles.items() if labels]


def detect_period(changes: np.ndarray) -> float | None:
    """Return the period of a clock: a column with one positive increment, and one larger decrement that recurs."""
    increments, decrements = changes[changes > 0], changes[changes < 0]
    if not 2 <= len(decrements) < len(increments):
        return None
    period = float(np.median(increments) - np.median(decrements))
    is_regular = all(np.ptp(values) <= 1e-4 * period for values in (increments, decrements))
    return period if is_regular and -decrements[0] > 1.5 * increments[0] else None


def is_tracked(target: np.ndarray, candidates: np.ndarray) -> bool:
    """Return whether a column of `candidates`, [rows, columns], follows `target` [rows] in the same units."""
    return any(
        np.abs(column - target).mean() < target.std()
        and np.cov(column, target)[0, 1] > MIN_TRACKING_CORRELATION * column.std() * target.std()
        for column in candidates.T
    )


def is_autonomous(change: np.ndarray, inputs: np.ndarray, own_columns: list[int]) -> bool:
    """A Granger test: return whether `inputs` predict `change` no better than their `own_columns` do."""
    restricted, full = (compute_residual_variance(columns, change) for columns in (inputs[:, own_columns], inputs))
    degrees_of_freedom = inputs.shape[1] - len(own_columns)
    tolerance = (degrees_of_freedom + MAX_Z_SCORE * math.sqrt(2 * degrees_of_freedom)) / len(inputs)
    return restricted - full <= tolerance * full + 1e-12 * change.var()


def compute_explained_ratios(data: Dataset, indices: np.ndarray) -> dict[str, float]:
    """Return the R^2 of each varying action on the inputs of the dynamics, which exclude declared set points."""
    inputs = np.delete(data.observations[indices].astype(float), data.spec.include_lags(data.spec.set_points), axis=1)
    return {
        name: 1 - compute_residual_variance(inputs, action) / float(action.var())
        for name, action in zip(data.spec.action_names, data.actions[indices].astype(float).T, strict=True)
        if np.ptp(action)
    }


def compute_residual_variance(inputs: np.ndarray, target: np.ndarray) -> float:
    """Return the residual variance of a least-squares fit, with an intercept, of `target` on `inputs`."""
    inputs, target = inputs - inputs.mean(0), target - target.mean()
    inputs = inputs / np.where(inputs.any(0), inputs.std(0), math.inf)
    coefficients = np.linalg.lstsq(inputs.T @ inputs, inputs.T @ target)[0]
    return float((target - inputs @ coefficients).var())
