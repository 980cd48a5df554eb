"""The mountain car with a continuous throttle: every step costs 1 until the car reaches the goal."""

from functools import cached_property

import numpy as np

from cppo_torch.suite.plant import Plant
from cppo_torch.suite.simulator import BatchedPolicy, StepResult

MIN_POSITION, GOAL_POSITION, MAX_SPEED = -1.2, 0.5, 0.07
GRID_SIZE = 201  # points on each axis of the value function


def advance_car(states: np.ndarray, throttle: np.ndarray | float) -> np.ndarray:
    """The next (position, velocity) [episodes, 2]. The left wall stops the car."""
    velocity = (states[:, 1] + 0.001 * throttle - 0.0025 * np.cos(3 * states[:, 0])).clip(-MAX_SPEED, MAX_SPEED)
    position = np.maximum(states[:, 0] + velocity, MIN_POSITION)
    return np.column_stack([position, np.where(position > MIN_POSITION, velocity, 0.0)])


def compute_interpolation(states: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Flat grid indices and bilinear weights, each [4, episodes]. The weights are 0 at the goal."""
    scaled = (states - [MIN_POSITION, -MAX_SPEED]) / [GOAL_POSITION - MIN_POSITION, 2 * MAX_SPEED] * (GRID_SIZE - 1)
    cells = scaled.astype(int).clip(0, GRID_SIZE - 2)
    corners = cells + np.array([[[0, 0]], [[0, 1]], [[1, 0]], [[1, 1]]])
    weights = (1 - np.abs(scaled - corners)).prod(axis=2)
    return corners @ [GRID_SIZE, 1], weights * (states[:, 0] < GOAL_POSITION)


class MountainCar(Plant):
    """The state is observed, and the dynamics are deterministic."""

    name = "mountain_car"
    observation_names, action_names = ("position", "velocity"), ("throttle",)
    action_low, action_high = -1.0, 1.0
    step_limit, log_shape, termination = 400, (55, 400), "goal"

    def reset(self, episode_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        states = np.column_stack([rng.uniform(-0.6, -0.4, episode_count), np.zeros(episode_count)])
        return states, states

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> StepResult:
        states = advance_car(states, actions[:, 0])
        return StepResult(states, states, np.full(len(states), -1.0), states[:, 0] >= GOAL_POSITION)

    def make_logged_controller(self, rng: np.random.Generator) -> BatchedPolicy:
        """Partial throttle in the direction of motion, with action noise."""
        return lambda observations: rng.normal(0.6 * np.sign(observations[:, 1]), 0.5)

    @cached_property
    def steps_to_goal(self) -> np.ndarray:
        """The minimum time from each grid point [GRID_SIZE^2], by value iteration over the two extreme throttles."""
        axes = np.linspace([MIN_POSITION, -MAX_SPEED], [GOAL_POSITION, MAX_SPEED], GRID_SIZE).T
        grid = np.stack(np.meshgrid(*axes, indexing="ij"), axis=-1).reshape(-1, 2)
        successors = [compute_interpolation(advance_car(grid, throttle)) for throttle in (-1.0, 1.0)]
        values = np.zeros(len(grid))
        for _ in range(150):  # more than the longest minimum time
            values = 1 + np.minimum(*((values[indices] * weights).sum(axis=0) for indices, weights in successors))
        return values

    def compute_best_actions(self, rows: np.ndarray) -> np.ndarray:
        """Bang-bang control that is greedy for `steps_to_goal`."""
        successors = (compute_interpolation(advance_car(rows, throttle)) for throttle in (-1.0, 1.0))
        left, right = ((self.steps_to_goal[indices] * weights).sum(axis=0) for indices, weights in successors)
        return np.where(left < right, -1.0, 1.0)
