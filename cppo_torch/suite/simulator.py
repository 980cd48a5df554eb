"""Dynamics that are batched over episodes, and rollouts of a policy in them."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from cppo_torch.data.dataset import History, Spec

type BatchedPolicy = Callable[[np.ndarray], np.ndarray]  # [episodes, row width] to [episodes, actions]

EVALUATION_EPISODES, EVALUATION_SEED = 200, 1000


class StepResult(NamedTuple):
    """One step of every episode. The first axis of each array is the episode."""

    states: np.ndarray
    observations: np.ndarray
    rewards: np.ndarray
    terminals: np.ndarray | bool = False


class Simulator(ABC):
    """Stateless dynamics, with the description of their observations and actions."""

    observation_names: tuple[str, ...]
    action_names: tuple[str, ...]
    action_low: float  # of every action
    action_high: float
    step_limit: int
    discrete: bool = False  # one action, an integer from action_low to action_high
    history: int = 1  # observations in a policy's input row
    termination: str | None = None  # "goal" or "failure", where episodes can terminate

    @abstractmethod
    def reset(self, episode_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The initial states and observations."""

    @abstractmethod
    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> StepResult:
        """Apply `actions` [episodes, actions]. Draws from `rng` must not depend on `states` or `actions`."""

    @property
    def load_options(self) -> dict[str, Any]:
        """The keywords of `load_dataset` for a log of this system."""
        bounds = {} if self.discrete else {"action_low": self.action_low, "action_high": self.action_high}
        return {"discrete": self.discrete, "history": self.history, "termination": self.termination, **bounds}

    def constrain_actions(self, actions: np.ndarray) -> np.ndarray:
        """The actions that the actuators apply, as [episodes, actions]."""
        rows = np.asarray(actions, dtype=float).reshape(-1, len(self.action_names))
        return np.clip(np.rint(rows) if self.discrete else rows, self.action_low, self.action_high)

    def generate_transitions(
        self, policy: BatchedPolicy, episode_count: int, step_count: int, rng: np.random.Generator, history: int = 1
    ) -> Iterator[dict[str, np.ndarray]]:
        """Yield each step's D4RL-style arrays, and the mask `active` of the episodes that had not terminated."""
        low, high = ((bound,) * len(self.action_names) for bound in (self.action_low, self.action_high))
        initial_action = (policy.spec.initial_action or None) if hasattr(policy, "spec") else None
        stack = History(Spec(self.observation_names, self.action_names, low, high, history=history), initial_action)
        states, observations = self.reset(episode_count, rng)
        active, actions = np.ones(episode_count, dtype=bool), None
        for index in range(step_count):
            actions = self.constrain_actions(policy(stack.push(observations, actions)))
            result = self.step(states, actions, rng)
            next_active = active & np.logical_not(result.terminals)
            yield {
                "observations": observations,
                "actions": actions,
                "rewards": result.rewards,
                "next_observations": result.observations,
                "terminals": ~next_active,
                "timeouts": next_active & (index == step_count - 1),
                "active": active,
            }
            if not next_active.any():
                return
            # A terminated episode keeps its last nonterminal state, so that an unstable plant cannot overflow.
            states = np.where(next_active[:, None], result.states, states)
            observations, active = result.observations, next_active

    def evaluate_policy(
        self,
        policy: BatchedPolicy,
        episode_count: int = EVALUATION_EPISODES,
        seed: int = EVALUATION_SEED,
        history: int | None = None,
    ) -> np.ndarray:
        """Undiscounted returns [episode_count]. All policies get the same disturbances for the same `seed`.

        `policy` receives rows of `history` observations (by default `self.history`), laid out by `History`.
        """
        rng = np.random.default_rng(seed)
        steps = self.generate_transitions(policy, episode_count, self.step_limit, rng, history or self.history)
        return np.sum([np.where(step["active"], step["rewards"], 0.0) for step in steps], axis=0)
