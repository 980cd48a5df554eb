"""`cppo exact`: solve a small problem exactly, with a bracket on the worst-case value.

`cppo_torch.exact` is imported inside the functions, so that `--help` does not import SciPy.
"""

import math
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import TYPE_CHECKING

from cppo_torch.cli.arguments import parse_arguments
from cppo_torch.common.atomic_write import require_new_path
from cppo_torch.common.output_paths import choose_output_path
from cppo_torch.config.validation import define_setting, validate_config
from cppo_torch.errors import InputError

if TYPE_CHECKING:
    from cppo_torch.exact.problems.problem import Problem

USAGE = """
usage: cppo exact [PROBLEM] [key=value ...]

Fit a model class, maximize the policy's worst-case value over the models near the fit, and bracket that value.
Writes result.json, policy.csv and solution.png to a new directory under runs/, or to out=.

PROBLEM is one of
  a class's example   tabular finite linear mixture knr rkhs lqr low-rank block factored jin
  an environment      frozenlake frozenlake-8x8 cliffwalking cliffwalking-slippery taxi taxi-rainy
  a table with the columns state, action, reward, next_state, and optionally terminated, truncated and episode

  cppo exact taxi
  cppo exact knr method=ps-po n=500
  cppo exact logs.csv columns.state=from columns.next_state=to gamma=0.9
"""
METHODS = ("cppo", "ps-po", "mle", "pevi", "robust")
MAX_SAMPLE_COUNT = 20_000_000
DEFAULT_GAMMA, DEFAULT_EPSILON = 0.95, 0.3
EXAMPLE_SAMPLE_COUNT, ENVIRONMENT_SAMPLE_COUNT = 5000, 100_000
LABELED_FILE_KEYS = ("start", "reward_min", "known_rewards")
FILE_KEYS = ("columns", "decimal", *LABELED_FILE_KEYS)


@dataclass
class ExactColumns:
    state: str = define_setting("state", "The column of state labels")
    action: str = define_setting("action", "The column of action labels")
    reward: str = define_setting("reward", "The column of rewards")
    next_state: str = define_setting("next_state", "The column of next-state labels")
    terminated: str | None = define_setting(None, "The column of termination flags, or none; by default, found by name")
    truncated: str | None = define_setting(None, "The column of time-limit flags, or none; by default, found by name")
    episode: str | None = define_setting(None, "The column of episode labels; by default, `episode` if it exists")


@dataclass
class ExactConfig:
    problem: str = define_setting("tabular", "An example, an environment, or the path of a table")
    xi: str | None = define_setting(
        None, "The radius: a number, textbook, or calibrated (the default for tabular environments and files)"
    )
    delta: float = define_setting(
        0.05, "The probability of failure of a named radius, and of a file's reward bounds", gt=0, lt=1
    )
    method: str = define_setting("cppo", "The algorithm; every method's policy gets a bracket", choices=METHODS)
    model: str | None = define_setting(
        None, "The model class: tabular; for an environment also mixture or finite; any discrete class with structure"
    )
    structure: str | None = define_setting(None, "An .npz file with the arrays of the model class")
    gamma: float | None = define_setting(
        None, f"The discount of an environment or file; {DEFAULT_GAMMA} by default", ge=0, lt=1
    )
    n: int | None = define_setting(
        None,
        f"Transitions to sample; {EXAMPLE_SAMPLE_COUNT} for an example, {ENVIRONMENT_SAMPLE_COUNT} for an environment",
        ge=1,
        le=MAX_SAMPLE_COUNT,
    )
    epsilon: float | None = define_setting(
        None, f"The probability of a random action in an environment's data; {DEFAULT_EPSILON} by default", ge=0, le=1
    )
    seed: int = define_setting(0, "The seed of the sampled data and of ps-po", ge=0)
    tolerance: float = define_setting(1e-3, "The target bracket width, as a fraction of the value range", gt=0, lt=1)
    columns: ExactColumns = define_setting(ExactColumns, "The column names of a file")
    start: list[str] | None = define_setting(None, "A file's initial states; by default, each episode's first state")
    reward_min: float | None = define_setting(
        None, "The minimum possible reward in a file's MDP; by default, the minimum in the file", gt=-math.inf
    )
    known_rewards: bool = define_setting(False, "Whether each state and action of a file has one fixed reward")
    decimal: str | None = define_setting(None, "A file's decimal mark, point or comma, where it is ambiguous")
    out: str | None = define_setting(None, "The output directory, which must be new or empty")


def main(argv: list[str]) -> None:
    config = validate_config(ExactConfig, parse_arguments(ExactConfig, argv, USAGE, "problem"))
    output_directory = _choose_output_directory(config)
    from cppo_torch.exact.output.report import format_result
    from cppo_torch.exact.pipeline import solve_problem, write_outputs

    problem = _build_problem(config)
    xi = _resolve_xi(config)
    solution, result = solve_problem(
        config.problem, problem, config.method, xi, config.delta, config.tolerance, config.seed
    )
    write_outputs(output_directory, problem, solution, result)
    print(format_result(solution, result, output_directory))


def _choose_output_directory(config: ExactConfig) -> Path:
    if not config.out:
        path = choose_output_path("runs", f"exact-{Path(config.problem).stem}")
    elif (path := Path(config.out).expanduser()).is_dir() and not any(path.iterdir()):
        return path
    require_new_path(path)
    return path


def _resolve_xi(config: ExactConfig) -> float | str:
    from cppo_torch.exact.problems.examples import EXAMPLES

    if not config.xi:
        return "calibrated" if config.problem not in EXAMPLES and config.model in (None, "tabular") else "textbook"
    try:
        return float(config.xi)
    except ValueError:
        return config.xi


def _reject_unused_keys(config: ExactConfig, context: str, *keys: str) -> None:
    """Raise an `InputError` if one of `keys`, which have no effect on `context`, differs from its default."""
    for key in keys:
        if (value := attrgetter(key)(config)) != attrgetter(key)(ExactConfig()):
            raise InputError(f"{key}{'' if key == 'columns' else f'={value}'} does not apply to {context}")


def _build_problem(config: ExactConfig) -> Problem:
    from cppo_torch.exact.problems.examples import EXAMPLES
    from cppo_torch.exact.problems.problem import sample_problem

    if config.problem in EXAMPLES:
        _reject_unused_keys(config, "a built-in example", "model", "structure", "gamma", "epsilon", *FILE_KEYS)
        return sample_problem(EXAMPLES[config.problem](0), config.n or EXAMPLE_SAMPLE_COUNT, config.seed)
    gamma = DEFAULT_GAMMA if config.gamma is None else config.gamma
    if (path := Path(config.problem).expanduser()).is_file():
        _reject_unused_keys(config, "a file", "n", "epsilon")
        return _load_problem(config, path, gamma)
    from cppo_torch.exact.problems.toy_text import ENVIRONMENTS, ToyTextEnvironment

    if config.problem not in ENVIRONMENTS:
        raise InputError(f"{config.problem!r} is not a file, nor one of {', '.join([*EXAMPLES, *ENVIRONMENTS])}")
    _reject_unused_keys(config, "an environment", *FILE_KEYS)
    epsilon = DEFAULT_EPSILON if config.epsilon is None else config.epsilon
    return ToyTextEnvironment(config.problem, gamma).build_problem(
        config.model or "tabular", config.structure, epsilon, config.n or ENVIRONMENT_SAMPLE_COUNT, config.seed
    )


def _load_problem(config: ExactConfig, path: Path, gamma: float) -> Problem:
    from cppo_torch.exact.problems.from_npz import load_model_class
    from cppo_torch.exact.problems.from_table import build_indexed_problem, build_labeled_problem
    from cppo_torch.exact.problems.rewards import RewardOptions
    from cppo_torch.loading.tables import read_table

    columns = config.columns
    names = [columns.state, columns.action, columns.next_state]
    flag_columns = list(filter(None, (columns.terminated, columns.truncated)))
    if config.structure:
        _reject_unused_keys(
            config,
            "a file with structure=, which gives the rewards and the initial distribution",
            *LABELED_FILE_KEYS,
            "columns.reward",
            "columns.episode",
        )
        model_class = load_model_class(str(config.model), config.structure, gamma, {})
        table = read_table(path, [*names, *flag_columns], names, config.decimal)
        return build_indexed_problem(table, columns, model_class, config.structure)
    if config.model not in (None, "tabular"):
        raise InputError(f"model={config.model} requires its features as structure=FILE.npz")
    names += [*flag_columns, columns.episode or "episode"]
    table = read_table(path, names, [columns.reward], config.decimal)
    reward_options = RewardOptions(config.delta, config.reward_min, config.known_rewards)
    return build_labeled_problem(table, columns, gamma, config.start, reward_options)
