"""Task metadata."""

from dataclasses import dataclass, field
from typing import Any

from cppo_torch.tasks.termination import TerminationRule

ANTMAZE_ID = "cppo/AntMaze-v0"  # `environments` registers it


@dataclass(frozen=True)
class Task:
    name: str
    observation_size: int
    action_low: tuple[float, ...]
    action_high: tuple[float, ...]
    choices: tuple[int, ...] = ()  # the values of a discrete action
    integer_actions: tuple[int, ...] = ()  # indices of actions that take only whole values; empty with `choices`
    step_limit: int | None = None
    terminated: TerminationRule | None = None  # of next observations; None where it has to be learned
    termination: str | None = None  # "goal" or "failure", where it is known
    references: tuple[float, float] | None = None  # the returns that score 0 and 100
    env_id: str | None = None  # None where no faithful environment exists
    env_kwargs: dict[str, Any] = field(default_factory=dict, hash=False)
    d4rl_physics: bool = False
    legacy_margins: bool = False  # the contact margins of MuJoCo before 3.5, which `d4rl_physics` includes
    observation_low: tuple[float, ...] = field(default=(), repr=False)  # where the environment declares a box
    observation_high: tuple[float, ...] = field(default=(), repr=False)

    @property
    def has_env(self) -> bool:
        return self.env_id is not None

    def score(self, mean_return: float) -> float | None:
        """Return D4RL's normalized score: 0 for a random policy, 100 for the expert, or None without references."""
        if self.references is None:
            return None
        random, expert = self.references
        return 100 * (float(mean_return) - random) / (expert - random)
