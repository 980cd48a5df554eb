"""usage: cppo simulate RUN [observation=[...]] [actions=[...] | policy=POLICY] [steps=N] [out=DIR]
       cppo simulate RUN data=PATH [row=N] [actions=[...] | policy=POLICY] [steps=N] [out=DIR]

Sample trajectories from the dynamics model of RUN. Print where they end, and write their bands as a plot and a table.
By default the policy of RUN acts, from the first logged observation. With data=, start from one of its rows, replay its
exogenous columns, and by default its actions too.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from cppo_torch.cli.arguments import parse_arguments
from cppo_torch.common.atomic_write import require_new_path, write_atomically
from cppo_torch.common.output_paths import choose_output_path
from cppo_torch.common.text import format_fields
from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.config.description import REQUIRED
from cppo_torch.config.validation import define_setting
from cppo_torch.errors import InputError

if TYPE_CHECKING:
    import numpy as np

    from cppo_torch.dynamics.model import DynamicsModel
    from cppo_torch.dynamics.trajectory import Trajectory

PLOT_FILE, TABLE_FILE = "simulation.png", "simulation.csv"


@dataclass
class SimulateCommand(DatasetConfig):
    run: str = define_setting(REQUIRED, "A run directory, or a model file.")
    observation: Any = define_setting(None, "The first observation, as [1,2] or {level:1,flow:2}.")
    initial_action: Any = define_setting(None, "With history, the action before the first observation.")
    row: int = define_setting(0, "With data=, the index of the transition to start from.", ge=0)
    actions: Any = define_setting(None, "One action to hold, as [3.5,3], or one for each step, as [[3,3],[3.5,3]].")
    policy: str | None = define_setting(None, "A POLICY of `cppo evaluate` that chooses the actions.")
    steps: int | None = define_setting(None, "Steps to simulate. Null is the number of actions, or else 100.", ge=1)
    samples: int = define_setting(100, "Trajectories to sample.", ge=1)
    seed: int = define_setting(0, "Random seed.", ge=0)
    out: str | None = define_setting(None, "The output directory. Null is a new directory in simulations/.")


def main(argv: list[str]) -> None:
    config = parse_arguments(SimulateCommand, argv, __doc__, "run")
    if config.actions is not None and config.policy is not None:
        raise InputError("actions= and policy= exclude each other")
    if config.data is not None and config.observation is not None:
        raise InputError("observation= and data= exclude each other; choose the start in data with row=")
    if config.data is None and config.row:
        raise InputError(f"row={config.row} needs data=")
    directory = Path(config.out or choose_output_path("simulations", "simulation", timestamp=True)).expanduser()
    for name in (PLOT_FILE, TABLE_FILE):
        require_new_path(directory / name)
    from cppo_torch.dynamics.model import load_dynamics

    model = load_dynamics(config.run, reward=config.reward, termination_function=config.termination_function)
    trajectory, logged = run_simulation(model, config)
    trajectory.plot(directory / PLOT_FILE, logged)
    write_table(trajectory, directory / TABLE_FILE)
    print(format_fields(summarize_trajectory(trajectory) | {"files": str(directory)}))


def run_simulation(model: DynamicsModel, config: SimulateCommand) -> tuple[Trajectory, np.ndarray | None]:
    """Return the trajectory, and with `data=` the logged observations of the same steps."""
    import numpy as np

    from cppo_torch.data.episodes import find_episode_ends
    from cppo_torch.loading.pipeline import load_from_config
    from cppo_torch.loading.stored_options import default_to_run_options

    actions: Any = config.policy if config.actions is None else config.actions
    is_sequence = isinstance(actions, list) and (len(actions) != model.spec.sizes[1] or np.ndim(actions[0]) > 0)
    steps = config.steps or (len(actions) if is_sequence else 100)
    options = {"samples": config.samples, "seed": config.seed, "initial_action": config.initial_action}
    if config.data is None:
        first_observation = model.tensors["first_row"].numpy()[: model.spec.sizes[0]]
        observation = first_observation if config.observation is None else config.observation
        return model.simulate(observation, config.run if actions is None else actions, steps, **options), None
    default_to_run_options(config, config.run)
    if config.reward is None and config.columns.reward is None:  # the logged rewards are not used
        config.reward = lambda observations, *_: np.zeros(len(observations))
    data = load_from_config(config)
    model.spec.require_same_inputs(data.spec, model.name, data.name)
    if config.row >= len(data):
        raise InputError(f"row={config.row} must be below the {len(data)} transitions of {data.name}")
    ends = find_episode_ends(data.terminals | data.truncations)
    available = int(ends[ends >= config.row][0]) + 1 - config.row
    if available < steps and (config.steps or is_sequence):
        raise InputError(f"steps={steps} exceeds the {available} steps that the episode has from row={config.row}")
    rows = slice(config.row, config.row + min(steps, available))
    logged = np.vstack([data.observations[config.row], data.next_observations[rows]])[:, : model.spec.sizes[0]]
    exogenous = {str(index): logged[1:, index] for index in (*model.spec.set_points, *model.spec.exogenous)}
    actions = data.actions[rows] if actions is None else actions
    trajectory = model.simulate(data.observations[config.row], actions, len(logged) - 1, exogenous=exogenous, **options)
    return trajectory, logged


def summarize_trajectory(trajectory: Trajectory) -> dict[str, str]:
    fields = {
        name: f"{median[0]:.5g} to {median[-1]:.5g}, with a 90% band of {low[-1]:.5g} to {high[-1]:.5g}"
        for name, (low, median, high) in trajectory.compute_bands().items()
    }
    step_count, uncovered = trajectory.covered.shape[1], trajectory.find_uncovered_steps()
    coverage = f"{step_count - len(uncovered)} of {step_count} steps"
    return fields | {
        "covered": coverage + (f"; step {uncovered[0]} is the first that is not" if len(uncovered) else "")
    }


def write_table(trajectory: Trajectory, path: Path) -> None:
    """Write one row for each step, with the quantiles of its action, its reward and the observation after it."""
    import polars as pl

    step_count = trajectory.covered.shape[1]
    columns: dict[str, Any] = {"step": range(step_count), "covered": trajectory.covered.mean(0)}
    for name, band in trajectory.compute_bands().items():
        columns |= zip((f"{name}_p05", f"{name}_p50", f"{name}_p95"), band[:, -step_count:], strict=True)
    with write_atomically(path) as temporary_path:
        pl.DataFrame(columns).write_csv(temporary_path)
