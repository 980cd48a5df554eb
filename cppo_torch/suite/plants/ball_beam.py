"""A ball that rolls on a beam, whose angle follows the command with a lag. The ball must not leave the beam."""

import numpy as np

from cppo_torch.suite.lqr import compute_lqr_gain
from cppo_torch.suite.plant import Plant
from cppo_torch.suite.simulator import BatchedPolicy, StepResult

ROLLING_ACCELERATION, PERIOD, SERVO_RATE = 5 / 7 * 9.81, 0.05, 0.4  # m/s^2, s, and the lag removed in a step
HALF_LENGTH, POSITION_SCALE, COMMAND_SCALE = 0.5, 0.15, 0.3  # m; the deviations, in m and rad, that each cost 1


class BallBeam(Plant):
    """The state is observed. The reward is 1 minus the squared, scaled position and command."""

    name = "ball_beam"
    observation_names, action_names = ("position", "velocity", "angle"), ("command",)
    action_low, action_high = -0.5, 0.5
    step_limit, log_shape, termination = 200, (50, 200), "failure"

    def __init__(self) -> None:
        self.best_gain = compute_lqr_gain(
            np.array([[1, PERIOD, 0], [0, 1, PERIOD * ROLLING_ACCELERATION], [0, 0, 1 - SERVO_RATE]]),
            np.array([[0], [0], [SERVO_RATE]]),
            np.diag([POSITION_SCALE**-2, 0, 0]),
            np.diag([COMMAND_SCALE**-2]),
        )

    def reset(self, episode_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        states = rng.uniform([-0.2, -0.1, 0], [0.2, 0.1, 0], (episode_count, 3))
        return states, states

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> StepResult:
        (position, velocity, angle), command = states.T, actions[:, 0]
        rewards = 1 - (position / POSITION_SCALE) ** 2 - (command / COMMAND_SCALE) ** 2
        acceleration = ROLLING_ACCELERATION * np.sin(angle) + rng.normal(0, 0.3, len(states))
        states = np.column_stack(
            [position + PERIOD * velocity, velocity + PERIOD * acceleration, angle + SERVO_RATE * (command - angle)]
        )
        return StepResult(states, states, rewards, np.abs(states[:, 0]) > HALF_LENGTH)

    def make_logged_controller(self, rng: np.random.Generator) -> BatchedPolicy:
        """An underdamped PD loop, whose command is quantized to 0.02 rad and has no noise."""
        return lambda observations: 0.02 * np.rint(observations @ [-0.4, -0.15, 0] / 0.02)

    def compute_best_actions(self, rows: np.ndarray) -> np.ndarray:
        """LQR on the linearization at a level beam."""
        return -rows @ self.best_gain.T
