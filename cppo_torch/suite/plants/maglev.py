"""A steel ball under an electromagnet: gap'' = g (1 - (current / i0)^2 (x0 / gap)^2), which is open-loop unstable.

The units are mixed on purpose: micrometres, metres a second and milliamperes. The amplifier's range is hundreds of
times the standard deviation of the logged current.
"""

import numpy as np

from cppo_torch.suite.lqr import compute_lqr_gain
from cppo_torch.suite.plant import Plant
from cppo_torch.suite.simulator import BatchedPolicy, StepResult

GRAVITY, PERIOD = 9.81, 0.005  # m/s^2, s
NOMINAL_GAP, NOMINAL_CURRENT = 10_000.0, 800.0  # x0 in micrometres, and i0 in mA
MAX_GAP_ERROR = 5000.0  # micrometres; beyond it the episode fails
GAP_SCALE, CURRENT_SCALE = 500.0, 250.0  # the deviations that each cost 1
# The change of (gap, velocity) in one step: from the state, and from a constant acceleration of 1 m/s^2.
COASTING = np.array([[1.0, 1e6 * PERIOD], [0.0, 1.0]])
ACCELERATION_EFFECT = np.array([1e6 * PERIOD**2 / 2, PERIOD])


class Maglev(Plant):
    """The state is observed. The reward is 1 minus the squared, scaled deviations of the gap and the current."""

    name = "maglev"
    observation_names, action_names = ("gap_um", "velocity_m_s"), ("current_ma",)
    action_low, action_high = 0.0, 10_000.0
    step_limit, log_shape, termination = 250, (40, 250), "failure"

    def __init__(self) -> None:
        self.best_gain = compute_lqr_gain(
            COASTING + np.outer(ACCELERATION_EFFECT, [2 * GRAVITY / NOMINAL_GAP, 0]),
            np.outer(ACCELERATION_EFFECT, [-2 * GRAVITY / NOMINAL_CURRENT]),
            np.diag([GAP_SCALE**-2, 0]),
            np.diag([CURRENT_SCALE**-2]),
        )

    def reset(self, episode_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        states = rng.normal([NOMINAL_GAP, 0], [200, 0.005], (episode_count, 2))
        return states, states

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> StepResult:
        gap, current = states[:, 0], actions[:, 0]
        lift = (current / NOMINAL_CURRENT * NOMINAL_GAP / gap) ** 2
        acceleration = GRAVITY * (1 - lift) + rng.normal(0, 0.5, len(states))
        rewards = 1 - ((gap - NOMINAL_GAP) / GAP_SCALE) ** 2 - ((current - NOMINAL_CURRENT) / CURRENT_SCALE) ** 2
        states = states @ COASTING.T + np.outer(acceleration, ACCELERATION_EFFECT)
        return StepResult(states, states, rewards, np.abs(states[:, 0] - NOMINAL_GAP) > MAX_GAP_ERROR)

    def make_logged_controller(self, rng: np.random.Generator) -> BatchedPolicy:
        """An underdamped PD loop with action noise."""
        return lambda observations: (
            (observations - [NOMINAL_GAP, 0]) @ [0.13, 700.0] + rng.normal(NOMINAL_CURRENT, 10, len(observations))
        )

    def compute_best_actions(self, rows: np.ndarray) -> np.ndarray:
        """LQR on the linearization at the nominal gap."""
        return NOMINAL_CURRENT - (rows - [NOMINAL_GAP, 0]) @ self.best_gain.T
