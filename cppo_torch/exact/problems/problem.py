"""A model class together with its data."""

from typing import Any, NamedTuple

import numpy as np

from cppo_torch.exact.interface import ModelClass
from cppo_torch.exact.problems.examples import Example, Transitions


class Problem(NamedTuple):
    model_class: ModelClass
    data: Transitions
    truth: Any = None  # the model that generated `data`, where it is known
    state_names: list[str] | None = None  # an absorbing state at the last index may be unnamed
    action_names: list[str] | None = None
    notes: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()  # what `lower` requires of the true MDP, beyond the radius
    user_structure: bool = False  # whether the user defined the class, which then may not contain the true model
    output_state_names: list[str] | None = None  # the rows of policy.csv, if it also lists unreachable states
    pessimistic_class: ModelClass | None = None  # `model_class` with lower confidence bounds for estimated rewards
    planning_class: ModelClass | None = None  # `model_class` with the rewards that pessimistic methods optimize


def sample_problem(example: Example, n: int, seed: int) -> Problem:
    """Return the problem with `n` transitions sampled from `example`."""
    return Problem(example.model_class, example.sample(n, np.random.default_rng(seed)), example.truth)
