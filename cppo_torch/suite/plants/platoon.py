"""A string of vehicles behind a leader of constant speed: linear dynamics, a quadratic cost and a noisy reward."""

import numpy as np

from cppo_torch.suite.lqr import compute_lqr_gain
from cppo_torch.suite.plant import Plant
from cppo_torch.suite.simulator import BatchedPolicy, StepResult

VEHICLE_COUNT, PERIOD, DRAG = 4, 0.5, 0.2  # followers, s, 1/s
BASE_REWARD, REWARD_NOISE, SPEED_NOISE = 4.0, 2.0, 0.2
IDENTITY = np.eye(VEHICLE_COUNT)
# A gap grows with the speed of the vehicle ahead, and shrinks with the follower's own.
STATE_MATRIX = np.block(
    [[IDENTITY, PERIOD * (np.eye(VEHICLE_COUNT, k=-1) - IDENTITY)], [0 * IDENTITY, (1 - PERIOD * DRAG) * IDENTITY]]
)
INPUT_MATRIX = np.vstack([0 * IDENTITY, PERIOD * IDENTITY])


class Platoon(Plant):
    """The state is observed: each follower's gap error in m, then its speed relative to the leader in m/s."""

    name = "platoon"
    observation_names = tuple(f"{kind}_{index + 1}" for kind in ("gap", "speed") for index in range(VEHICLE_COUNT))
    action_names = tuple(f"acceleration_{index + 1}" for index in range(VEHICLE_COUNT))
    action_low, action_high = -3.0, 3.0
    step_limit, log_shape = 200, (50, 200)

    def __init__(self) -> None:
        self.best_gain = compute_lqr_gain(STATE_MATRIX, INPUT_MATRIX, np.eye(2 * VEHICLE_COUNT), IDENTITY)

    def reset(self, episode_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        states = rng.normal(0, 0.3, (episode_count, 2 * VEHICLE_COUNT))
        return states, states

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> StepResult:
        costs = np.square(states).sum(axis=1) + np.square(actions).sum(axis=1)
        states = states @ STATE_MATRIX.T + actions @ INPUT_MATRIX.T
        states[:, VEHICLE_COUNT:] += rng.normal(0, SPEED_NOISE, actions.shape)
        return StepResult(states, states, rng.normal(BASE_REWARD, REWARD_NOISE, len(states)) - costs)

    def make_logged_controller(self, rng: np.random.Generator) -> BatchedPolicy:
        """Near-optimal: 80% of the LQR gain, with action noise."""
        return lambda observations: rng.normal(0.8 * self.compute_best_actions(observations), 0.1)

    def compute_best_actions(self, rows: np.ndarray) -> np.ndarray:
        """LQR."""
        return -rows @ self.best_gain.T
