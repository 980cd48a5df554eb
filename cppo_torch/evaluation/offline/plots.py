"""The two plots of an offline evaluation."""

from pathlib import Path

import numpy as np
import torch

from cppo_torch.common.plotting import write_figure
from cppo_torch.evaluation.offline.adversary import MAX_RADIUS
from cppo_torch.evaluation.offline.evaluator import OfflineEvaluator, PolicyRollouts
from cppo_torch.evaluation.offline.model_diagnostics import simulate_open_loop
from cppo_torch.replay.returns import get_n_step_indices

POLICY_COLOR, DATASET_COLOR, MODEL_COLOR = "#2a6fb0", "0.15", "#c8641b"
RADIUS_FACTORS = 10.0 ** np.arange(-2, 3.1, 0.5)
MAX_FEATURES = 8
MAX_STEPS = 200
MAX_EPISODES = 3


def plot_value_by_radius(evaluator: OfflineEvaluator, rollouts: PolicyRollouts, title: str, path: Path) -> None:
    """Plot the pessimistic values of the policy and of the behavior clone against the radius."""
    radii = np.minimum(evaluator.xi * RADIUS_FACTORS, MAX_RADIUS)
    curves = (rollouts, "policy", POLICY_COLOR), (evaluator.clone_rollouts, "clone of the log", MODEL_COLOR)
    with write_figure(path, title, (7, 4.6)) as figure:
        axes = figure.add_subplot(xscale="log", xlabel="radius", ylabel="discounted value")
        for curve_rollouts, label, color in curves:
            values = [evaluator.compute_pessimistic_value(curve_rollouts, xi)[0] for xi in radii.tolist()]
            axes.plot(radii, values, "o-", color=color, markersize=3, label=f"{label}, in its worst model")
        axes.axhline(
            evaluator.sample.behavior_value.mean, color=DATASET_COLOR, linestyle="--", label="logged behaviour"
        )
        axes.axhline(evaluator.return_definition.failure_value, color="0.6", linestyle=":", label="failure")
        axes.axvline(evaluator.xi, color="0.8", zorder=0, label="the verdict's radius")
        axes.xaxis.set_major_formatter("{x:.0e}")
        figure.legend(loc="outside lower center", ncols=3)


def plot_trajectories(evaluator: OfflineEvaluator, rollouts: PolicyRollouts, title: str, path: Path) -> None:
    """From a few start states, plot the dataset, the model under the dataset's actions, and the policy in the model."""
    data, episodes = evaluator.data, rollouts.episodes
    starts = evaluator.sample.rows[0, : min(MAX_EPISODES, evaluator.sample.logged_count)]
    step_count = min(MAX_STEPS, evaluator.return_definition.horizon)
    indices, valid_mask = get_n_step_indices(data.episode_end, starts, step_count)
    open_loop = torch.cat([data.state[starts][None], simulate_open_loop(evaluator.dynamics, data, indices)[:-1, 0]])
    policy_mask = episodes.survival_probability[:step_count] > 0.5
    curves = (
        ("logged", DATASET_COLOR, data.state[indices], valid_mask),
        ("model, with the logged actions", MODEL_COLOR, open_loop, valid_mask),
        ("model, with the policy", POLICY_COLOR, episodes.state[:step_count], policy_mask),
    )
    names = evaluator.spec.observation_names[: min(evaluator.spec.sizes[0], MAX_FEATURES)]
    with write_figure(path, title, (2 + 3.5 * len(starts), 1.3 + 1.2 * len(names))) as figure:
        grid = figure.subplots(len(names), len(starts), sharex="col", sharey="row", squeeze=False)
        for episode, column in enumerate(grid.T):
            for label, color, states, mask in curves:
                observations = data.normalizer.denormalize_state(states[mask[:, episode], episode]).cpu().numpy()
                for index, axes in enumerate(column):
                    axes.plot(observations[:, index], color=color, linewidth=0.9, label=label)
            column[0].set_title(f"from row {int(starts[episode]):,}")
            column[-1].set_xlabel("step")
        for name, axes in zip(names, grid[:, 0], strict=True):
            axes.set_ylabel(name[-18:])
        figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
