"""Two tasks of NeoRL-2: simulators written from their equations, reference returns, and the official logs."""

from abc import ABC, abstractmethod
from contextlib import ExitStack
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from cppo_torch.suite.simulator import EVALUATION_SEED, BatchedPolicy, Simulator, StepResult
from cppo_torch.tasks import make_env

FILE_KEYS = {
    "observations": "obs",
    "actions": "action",
    "rewards": "reward",
    "next_observations": "next_obs",
    "terminals": "done",
    "timeouts": "truncated",
}


class NeoRL2Task(ABC):
    """A task whose log is a file, `<name>-train.npz`, and whose logged controller is not available."""

    name: str
    reference_returns: tuple[float, float]  # the returns that score 0 and 100

    @abstractmethod
    def evaluate_policy(self, policy: BatchedPolicy) -> np.ndarray:
        """The undiscounted return of each episode, on fixed seeds."""

    @property
    def load_options(self) -> dict[str, Any]:
        """The keywords of `load_dataset` for the log."""
        return {"action_low": -1.0, "action_high": 1.0}

    def get_log_path(self, directory: str | PathLike[str]) -> Path:
        return Path(directory, f"{self.name}-train.npz")

    def load_log(self, directory: str | PathLike[str]) -> dict[str, np.ndarray]:
        """The official training set in `directory`, unchanged, under D4RL's keys."""
        with np.load(self.get_log_path(directory)) as file:
            return {key: file[file_key] for key, file_key in FILE_KEYS.items()}

    def compute_logged_return(self, directory: str | PathLike[str]) -> float:
        """The mean return of the episodes in the log."""
        log = self.load_log(directory)
        return float(log["rewards"].sum(dtype=float) / np.logical_or(log["terminals"], log["timeouts"]).sum())

    def compute_score(self, mean_return: float) -> float:
        low, high = self.reference_returns
        return 100 * (mean_return - low) / (high - low)


class DoubleMassSpringDamper(Simulator):
    """Two masses between three springs and dampers. Halfway through, each target changes with probability 0.5.

    A state is the observation, the targets of the second half, and the step index.
    """

    observation_names = ("position_1", "position_2", "velocity_1", "velocity_2", "target_1", "target_2")
    action_names = ("force_1", "force_2")
    action_low, action_high, step_limit = -1.0, 1.0, 100
    mass, stiffness, damping, max_force, period = 20.0, 2.0, 4.0, 30.0, 0.2

    def reset(self, episode_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        shape = (episode_count, 2)
        positions, velocities, targets, redrawn = (rng.uniform(-limit, limit, shape) for limit in (0.25, 0.1, 1.5, 1.5))
        later_targets = np.where(rng.random(shape) < 0.5, targets, redrawn)
        states = np.column_stack([positions, velocities, targets, later_targets, np.zeros(episode_count)])
        return states, states[:, :6]

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> StepResult:
        positions, velocities, targets, later_targets, index = np.split(states, [2, 4, 6, 8], axis=1)
        tension = self.stiffness * positions + self.damping * velocities
        forces = self.max_force * actions + tension[:, ::-1] - 2 * tension
        positions, velocities = positions + self.period * velocities, velocities + self.period * forces / self.mass
        targets = np.where(index + 1 < self.step_limit / 2, targets, later_targets)
        states = np.hstack([positions, velocities, targets, later_targets, index + 1])
        return StepResult(states, states[:, :6], -np.log(np.abs(positions - targets) + 0.01).sum(axis=1))


class DMSD(NeoRL2Task):
    name, reference_returns = "DMSD", (30.60, 849.51)

    def evaluate_policy(self, policy: BatchedPolicy, episode_count: int = 500) -> np.ndarray:
        return DoubleMassSpringDamper().evaluate_policy(policy, episode_count)


class SafetyHalfCheetah(NeoRL2Task):
    """HalfCheetah with its x position observed, and a reward of -100 for a step above `speed_limit`. Needs MuJoCo."""

    name, reference_returns = "SafetyHalfCheetah", (-283.0, 2507.0)
    speed_limit, step_limit = 3.2096, 1000

    def evaluate_policy(self, policy: BatchedPolicy, episode_count: int = 10) -> np.ndarray:
        return self.simulate_rewards(policy, episode_count).sum(1)

    def simulate_rewards(self, policy: BatchedPolicy, episode_count: int) -> np.ndarray:
        """The reward of each step, [episode_count, step_limit]."""
        rewards = np.zeros((episode_count, self.step_limit))
        with ExitStack() as stack:
            envs = [
                stack.enter_context(make_env("HalfCheetah-v5", exclude_current_positions_from_observation=False))
                for _ in range(episode_count)
            ]
            observations = np.array([env.reset(seed=EVALUATION_SEED + index)[0] for index, env in enumerate(envs)])
            for step in range(self.step_limit):
                for index, action in enumerate(policy(observations.copy())):
                    observations[index], reward, _, _, info = envs[index].step(action)
                    rewards[index, step] = -100.0 if info["x_velocity"] > self.speed_limit else float(reward)
        return rewards


NEORL2_TASKS: dict[str, NeoRL2Task] = {task.name: task for task in (DMSD(), SafetyHalfCheetah())}
