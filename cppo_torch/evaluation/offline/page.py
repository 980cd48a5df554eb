"""A verdict as one HTML page, with no scripts and no external resources."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from cppo_torch.common.atomic_write import write_atomically
from cppo_torch.common.outcomes import get_outcome_name
from cppo_torch.evaluation.offline.evaluator import OfflineEvaluator, PolicyRollouts
from cppo_torch.evaluation.offline.operation import build_trajectory, compute_travel
from cppo_torch.evaluation.offline.result import format_value

MAX_STEPS = 300
MAX_OBSERVATIONS, MAX_ACTIONS = 12, 6
ROUNDING_ERROR = 1e-5  # of a denormalized float32 value, as a fraction of its chart's range
CHART_SIZE = 100  # the width and the height of a chart's coordinate system


class Chart(NamedTuple):
    """One column's trajectories, as the points of SVG polylines."""

    name: str
    is_action: bool
    low: float
    high: float
    logged_points: str
    predicted_points: str
    limit_positions: list[float]


def write_page(
    path: Path,
    evaluator: OfflineEvaluator,
    rollouts: PolicyRollouts,
    result: Mapping[str, Any],
    policy_name: str,
    data_name: str,
) -> None:
    """Write the page of the policy with these `rollouts` and the verdict `result`."""
    environment = Environment(
        loader=PackageLoader("cppo_torch.evaluation.offline", "."),
        autoescape=True,
        trim_blocks=True,
        undefined=StrictUndefined,
    )
    environment.filters.update(number=format_value, percent=format_percent)
    data, definition = evaluator.data, evaluator.return_definition
    charts, step_count = build_charts(evaluator, rollouts)
    page = environment.get_template("page.html.jinja").render(
        result=result,
        outcome=get_outcome_name(result),
        policy_name=policy_name,
        data_name=data_name,
        row_count=len(data),
        discount_sum=definition.discount_sum,
        gamma=definition.gamma,
        period=evaluator.spec.period,
        logged_violation_rate=float(data.limits.is_violated(data.state).float().mean()) if data.limits else None,
        travel=compute_travel(evaluator.spec, data, rollouts.episodes),
        charts=charts,
        step_count=step_count,
        omitted_count=sum(evaluator.spec.sizes) - len(charts),
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(page, encoding="utf-8")


def format_percent(fraction: float) -> str:
    return f"{100 * fraction:.3g}%" if fraction == 0 or abs(fraction) >= 1e-4 else "under 0.01%"


def build_charts(evaluator: OfflineEvaluator, rollouts: PolicyRollouts) -> tuple[list[Chart], int]:
    """Return the charts of the episode with the median gain, and their number of steps."""
    spec, data, sample, episodes = evaluator.spec, evaluator.data, evaluator.sample, rollouts.episodes
    episode = int((evaluator.compute_fitted_returns(rollouts) - sample.logged_returns).cpu().median(0).indices)
    rows = sample.rows[sample.is_logged[:, episode], episode][:MAX_STEPS]
    length = min(int((episodes.survival_probability[:, episode] > 0.5).sum()), MAX_STEPS)
    logged = build_trajectory(spec, data.normalizer, data.state[rows], data.action[rows])
    predicted = build_trajectory(
        spec, data.normalizer, episodes.state[:length, episode], episodes.action[:length, episode]
    )
    (observation_size, action_size), step_count = spec.sizes, max(len(rows), length)
    names = [*spec.observation_names[:observation_size], *spec.action_names]
    limits = {index: [value for value in bounds if value is not None] for index, *bounds in spec.state_limits}
    observation_indices = sorted(range(observation_size), key=lambda index: index not in limits)[:MAX_OBSERVATIONS]
    action_indices = range(observation_size, observation_size + min(action_size, MAX_ACTIONS))

    def build_chart(index: int) -> Chart:
        limit_values = np.array(limits.get(index, []), float)
        values = np.concatenate([logged[:, index], predicted[:, index], limit_values])
        low, high = float(values.min()), float(values.max())
        labels = [0.0 if abs(value) < ROUNDING_ERROR * (high - low) else value for value in (low, high)]

        def scale_values(column: np.ndarray) -> list[float]:
            fractions = (high - column) / (high - low) if high > low else np.full(len(column), 0.5)
            return (CHART_SIZE * fractions).round(1).tolist()

        def format_points(column: np.ndarray) -> str:
            step_width = CHART_SIZE / max(step_count - 1, 1)
            return " ".join(f"{step * step_width:.1f},{value}" for step, value in enumerate(scale_values(column)))

        points = format_points(logged[:, index]), format_points(predicted[:, index])
        return Chart(names[index], index >= observation_size, labels[0], labels[1], *points, scale_values(limit_values))

    return [build_chart(index) for index in (*observation_indices, *action_indices)], step_count
