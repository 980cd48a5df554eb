"""The quadruple-tank process in its minimum-phase setting, with noisy sensors and set points that jump."""

import numpy as np

from cppo_torch.suite.plant import Plant
from cppo_torch.suite.simulator import BatchedPolicy, StepResult

PERIOD, SUBSTEP_COUNT = 5.0, 5  # seconds a step, and Euler steps in it
AREAS = np.array([28.0, 32.0, 28.0, 32.0])  # cm^2
OUTFLOW_COEFFICIENTS = np.array([0.071, 0.057, 0.071, 0.057]) * np.sqrt(2 * 981)  # cm^3/s for each sqrt(cm)
PUMP_FLOWS = np.array([[0.7, 0, 0, 0.3], [0, 0.6, 0.4, 0]]) * [[3.33], [3.35]]  # cm^3/s a volt, [pump, tank]
DRAINAGE = np.eye(4, k=-2) - np.eye(4)  # tanks 3 and 4 drain into tanks 1 and 2


def compute_gravity_flows(levels: np.ndarray) -> np.ndarray:
    """The net flow into each tank [episodes, 4] with the pumps off."""
    return (OUTFLOW_COEFFICIENTS * np.sqrt(levels)) @ DRAINAGE


def measure_levels(states: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return np.hstack([states[:, :4] + noise, states[:, 4:]])


class QuadrupleTank(Plant):
    """A state is four levels and two set points, in cm. The cost is the tracking error plus the pumps' power."""

    name = "tank"
    observation_names, action_names = ("h1", "h2", "h3", "h4", "sp1", "sp2"), ("v1", "v2")
    action_low, action_high = 0.0, 10.0
    step_limit, log_shape = 1000, (1, 10_000)
    best_parameters = (1.9, 3.2, 0.14, -0.36)  # volts for each cm of a pump's own error, then of the other's

    def reset(self, episode_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        states = np.tile([12.26, 12.78, 1.63, 1.41, 12.26, 12.78], (episode_count, 1))
        return states, measure_levels(states, rng.normal(0, 0.05, (episode_count, 4)))

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> StepResult:
        levels, set_points, pumped = states[:, :4], states[:, 4:], actions @ PUMP_FLOWS
        for _ in range(SUBSTEP_COUNT):
            levels = (levels + PERIOD / SUBSTEP_COUNT * (pumped + compute_gravity_flows(levels)) / AREAS).clip(0, 20)
        jumps = rng.random(set_points.shape) < 1 / 80
        states = np.hstack([levels, np.where(jumps, rng.uniform(10, 15, set_points.shape), set_points)])
        observations = measure_levels(states, rng.normal(0, 0.05, levels.shape))
        costs = np.abs(observations[:, :2] - set_points) + 0.01 * actions**2
        return StepResult(states, observations, -costs.sum(axis=1))

    def make_logged_controller(self, rng: np.random.Generator) -> BatchedPolicy:
        """Two deterministic PI loops, which stop integrating while their pump saturates."""
        gains, integral_times, integrals = np.array([0.75, 0.675]), np.array([30.0, 40.0]), np.full(2, 3.0)

        def compute_actions(observations: np.ndarray) -> np.ndarray:
            nonlocal integrals
            proportional = gains * (observations[:, 4:] - observations[:, :2])
            commands = integrals + proportional
            unsaturated = commands == self.constrain_actions(commands)
            integrals = integrals + unsaturated * proportional * PERIOD / integral_times
            return commands

        return compute_actions

    def compute_best_actions(self, rows: np.ndarray) -> np.ndarray:
        """The voltages that hold the lower levels constant, plus proportional feedback on both errors."""
        holding = -compute_gravity_flows(rows[:, :4].clip(0))[:, :2] / PUMP_FLOWS.diagonal()
        errors = rows[:, 4:] - rows[:, :2]
        return holding + errors * self.best_parameters[:2] + errors[:, ::-1] * self.best_parameters[2:]
