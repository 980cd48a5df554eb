"""Assign columns or array keys to roles: the user's choice, or else a standard name."""

from collections.abc import Sequence
from dataclasses import replace

from cppo_torch.config.dataset import Columns, DatasetConfig
from cppo_torch.errors import InputError
from cppo_torch.loading.column_names import format_names, normalize_name
from cppo_torch.loading.flags import DISABLED

STANDARD_NAMES = {
    "observations": ("observations", "observation", "obs", "observation.state", "states", "state"),
    "actions": ("actions", "action", "acts", "act"),
    "reward": ("rewards", "reward", "rews", "rew", "next.reward"),
    "next_observations": ("next_observations", "next_observation", "next_obs", "new_obs", "next_states", "next_state"),
    "episode": ("episode", "episode_id", "episode_ids", "episode_index", "eps_id", "trajectory_id", "traj_id"),
}
EXAMPLE = "columns.observations=[a,b] columns.actions=[u] columns.reward=r"


def list_columns(columns: Columns) -> list[str]:
    """Return every column that has a role."""
    values = [value if isinstance(value, list) else [value] for value in vars(columns).values()]
    return [name for names in values for name in names if name and name != DISABLED]


def resolve_columns(source_name: str, available: Sequence[str], config: DatasetConfig) -> Columns:
    """Return `config.columns`, completed with the standard names among `available`. Flags are resolved separately."""
    named = config.columns
    used = {normalize_name(name) for name in list_columns(named)}
    unused = {normalize_name(name): name for name in available if normalize_name(name) not in used}
    standard = {role: [unused[name] for name in names if name in unused][:1] for role, names in STANDARD_NAMES.items()}
    columns = replace(
        named,
        observations=named.observations or standard["observations"],
        actions=named.actions or standard["actions"],
        reward=named.reward or (next(iter(standard["reward"]), None) if config.reward is None else None),
        episode=None if named.episode == DISABLED else named.episode or next(iter(standard["episode"]), None),
    )
    required = {"observations": columns.observations, "actions": columns.actions}
    required["reward"] = columns.reward or config.reward  # type: ignore[assignment]
    if missing := [f"columns.{role}" for role, value in required.items() if not value]:
        advice = "" if required["reward"] else ", or compute the reward with reward=file.py:function"
        raise InputError(
            f"{source_name}: name {' and '.join(missing)}, as in {EXAMPLE}{advice}; "
            f"its columns are {format_names(available)}"
        )
    if not named.next_observations and not config.period:
        columns.next_observations = _find_successor_columns(columns.observations, standard["next_observations"], unused)
    return columns


def _find_successor_columns(observations: list[str], standard: list[str], unused: dict[str, str]) -> list[str]:
    """Return `next_x` for each observation `x`, and `next_obs/x` for `obs/x`, or nothing unless all of them exist."""
    candidates = {*unused, *(normalize_name(name.partition("/")[0]) for name in observations)}
    default = next((name for name in STANDARD_NAMES["observations"] if name in candidates), None)
    successors = []
    for name in observations:
        root, slash, rest = name.partition("/")
        if (prefixed := f"next_{normalize_name(root)}") in unused:
            successors.append(unused[prefixed] + slash + rest)
        elif standard and normalize_name(root) == default:
            successors.append(standard[0] + slash + rest)
    if len(successors) == len(observations):
        return successors
    return standard if len(observations) == 1 and default is None else []
