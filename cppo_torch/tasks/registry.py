"""Look a task up by its exact name: one of D4RL's, or a Gymnasium id."""

import json
from dataclasses import replace
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from cppo_torch.errors import InputError
from cppo_torch.tasks import termination
from cppo_torch.tasks.task import ANTMAZE_ID, Task

if TYPE_CHECKING:
    import gymnasium


def _define_d4rl_task(
    name: str, sizes: tuple[int, int], step_limit: int, references: tuple[float, float], **metadata: Any
) -> Task:
    observation_size, action_size = sizes
    bounds = (-1.0,) * action_size, (1.0,) * action_size
    return Task(name, observation_size, *bounds, step_limit=step_limit, references=references, **metadata)


def _define_locomotion_task(
    env_id: str, sizes: tuple[int, int], references: tuple[float, float], rule: termination.TerminationRule
) -> Task:
    name = env_id.removesuffix("-v4").lower()
    task = _define_d4rl_task(name, sizes, 1000, references, terminated=rule, env_id=env_id, d4rl_physics=True)
    return task if rule is termination.never else replace(task, termination="failure")


def _define_antmaze_task(layout: str, step_limit: int) -> Task:
    task = _define_d4rl_task(f"antmaze-{layout}", (29, 8), step_limit, (0.0, 1.0), termination="goal")
    env_kwargs = {"layout": layout, "max_episode_steps": step_limit}
    return replace(task, env_id=ANTMAZE_ID, env_kwargs=env_kwargs, d4rl_physics=True)


# Sizes, step limits and reference returns are D4RL's (Fu et al., 2020).
D4RL_TASKS = {
    task.name: task
    for task in (
        _define_locomotion_task("Hopper-v4", (11, 3), (-20.272305, 3234.3), termination.is_hopper_terminal),
        _define_locomotion_task("Walker2d-v4", (17, 6), (1.629008, 4592.3), termination.is_walker2d_terminal),
        _define_locomotion_task("HalfCheetah-v4", (17, 6), (-280.178953, 12135.0), termination.never),
        _define_locomotion_task("Ant-v4", (111, 8), (-325.6, 3879.7), termination.is_ant_terminal),
        _define_d4rl_task("maze2d-open", (4, 2), 150, (0.01, 20.66), terminated=termination.never),
        _define_d4rl_task("maze2d-umaze", (4, 2), 300, (23.85, 161.86), terminated=termination.never),
        _define_d4rl_task("maze2d-medium", (4, 2), 600, (13.13, 277.39), terminated=termination.never),
        _define_d4rl_task("maze2d-large", (4, 2), 800, (6.7, 273.99), terminated=termination.never),
        _define_d4rl_task(
            "maze2d-open-dense", (4, 2), 150, (11.17817, 27.166538620695782), terminated=termination.never
        ),
        _define_d4rl_task(
            "maze2d-umaze-dense", (4, 2), 300, (68.537689, 193.66285642381482), terminated=termination.never
        ),
        _define_d4rl_task(
            "maze2d-medium-dense", (4, 2), 600, (44.264742, 297.4552547777125), terminated=termination.never
        ),
        _define_d4rl_task(
            "maze2d-large-dense", (4, 2), 800, (30.569041, 303.4857382709002), terminated=termination.never
        ),
        _define_antmaze_task("umaze", 700),
        _define_antmaze_task("medium", 1000),
        _define_antmaze_task("large", 1000),
        _define_d4rl_task(
            "pen",
            (45, 24),
            100,
            (96.262799, 3076.8331017826877),
            terminated=termination.is_pen_terminal,
            termination="failure",
        ),
        _define_d4rl_task("door", (39, 28), 200, (-56.512833, 2880.5693087298737), terminated=termination.never),
        _define_d4rl_task("hammer", (46, 26), 200, (-274.856578, 12794.134825156867), terminated=termination.never),
        _define_d4rl_task("relocate", (39, 30), 200, (-6.425911, 4233.877797728884), terminated=termination.never),
        # Kitchen rewards every finished subtask at every step, and flags only the end of a demonstration.
        _define_d4rl_task("kitchen", (60, 9), 280, (0.0, 4.0), terminated=termination.never),
    )
}

# For Gymnasium's own environments at their default settings: the rule, and what a termination means.
_TERMINATIONS: dict[str, tuple[termination.TerminationRule | None, str | None]] = {
    "Acrobot-v1": (None, "goal"),
    "MountainCar-v0": (None, "goal"),
    "MountainCarContinuous-v0": (None, "goal"),
    "Pendulum-v1": (termination.never, None),
    "CartPole-v0": (termination.is_cartpole_terminal, "failure"),
    "CartPole-v1": (termination.is_cartpole_terminal, "failure"),
    **{
        f"{name}-v{version}": rule_and_type
        for version in (4, 5)
        for name, rule_and_type in {
            "Ant": (termination.is_ant_terminal, "failure"),
            "HalfCheetah": (termination.never, None),
            "Hopper": (termination.is_hopper_terminal, "failure"),
            "Humanoid": (None, "failure"),
            "InvertedDoublePendulum": (None, "failure"),
            "InvertedPendulum": (None, "failure"),
            "Walker2d": (termination.is_walker2d_terminal, "failure"),
        }.items()
    },
}


def format_task_name(env_id: str, settings: dict[str, Any]) -> str:
    """Return one string with a Gymnasium id and its settings, so that a run can store the whole task."""
    return f"{env_id} {json.dumps(settings, sort_keys=True)}" if settings else env_id


def _parse_task_name(name: str) -> tuple[str, dict[str, Any]]:
    env_id, brace, rest = name.partition("{")
    try:
        return env_id.strip(), json.loads(brace + rest) if brace else {}
    except json.JSONDecodeError as error:
        raise InputError(f"task {name!r}: the settings after the id are not JSON ({error})") from None


def _validate_references(name: str, references: Any) -> tuple[float, float] | None:
    match references:
        case None:
            return None
        case [int() | float() as random, int() | float() as expert] if random != expert:
            return random, expert
    raise InputError(f"task {name!r}: references must be two different returns, the ones that score 0 and 100")


def _suggest_task(env_id: str, task_names: list[str]) -> str:
    if env_id.startswith(("Adroit", "AntMaze_", "Fetch", "FrankaKitchen", "PointMaze_")):
        return "`pip install gymnasium-robotics` registers that family"
    if matches := get_close_matches(env_id, task_names):
        return f"did you mean {' or '.join(matches)}?"
    return "use hopper, walker2d, halfcheetah or ant, or import the module that registers it first"


def find_task(name: str) -> Task:
    """Return the task of exactly this name. No module that the name mentions is ever imported.

    A Gymnasium id may be followed by a JSON object of keyword arguments. Two of its keys set the task's
    own fields instead: `references` and `legacy_margins`.
    """
    if name in D4RL_TASKS:
        return D4RL_TASKS[name]
    from cppo_torch.tasks import environments

    env_id, kwargs = _parse_task_name(name)
    if not environments.is_registered(env_id):
        hint = _suggest_task(env_id, [*D4RL_TASKS, *environments.get_registered_ids()])
        raise InputError(f"unknown task {env_id!r}: it is neither D4RL's nor a registered Gymnasium id; {hint}")
    references = _validate_references(name, kwargs.pop("references", None))
    if not isinstance(legacy_margins := kwargs.pop("legacy_margins", False), bool):
        raise InputError(f"task {name!r}: legacy_margins must be true or false")
    rule, termination_type = _TERMINATIONS.get(env_id, (None, None))
    if kwargs.keys() - {"max_episode_steps"} and rule is not termination.never:
        rule = None  # other settings may move the rule's limits or columns
    return replace(
        environments.describe_environment(name, env_id, kwargs),
        terminated=rule,
        termination=termination_type,
        references=references,
        legacy_margins=legacy_margins,
    )


def make_env(name: str, **gym_kwargs: Any) -> gymnasium.Env:
    """Return the task's environment, with flat observations and actions in the layout of its datasets."""
    from cppo_torch.tasks import environments

    task = find_task(name)
    if not task.has_env:
        raise InputError(f"no faithful environment exists for D4RL's {name}, so it has no score")
    return environments.build_environment(task, gym_kwargs)
