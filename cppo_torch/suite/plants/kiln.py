"""A first-order heater with dead time, whose yield grows with its temperature up to a limit that no log reaches."""

import numpy as np

from cppo_torch.suite.plant import Plant
from cppo_torch.suite.simulator import BatchedPolicy, StepResult

DELAY, TIME_CONSTANT = 4, 12.0  # steps
TEMPERATURE_LIMIT, INITIAL_VALVE, MEAN_FEED, FEED_PERSISTENCE = 90.0, 60.0, 10.0, 0.97


def advance_temperature(temperature: np.ndarray, valve: np.ndarray | float, feed: np.ndarray) -> np.ndarray:
    """The next temperature, where `valve` is the delayed action and `feed` the deviation from MEAN_FEED."""
    return temperature + (20 + valve - 2 * feed - temperature) / TIME_CONSTANT


class Kiln(Plant):
    """A state is the temperature, the feed's deviation, and the last DELAY valve positions, oldest first."""

    name = "kiln"
    observation_names, action_names = ("temp", "feed"), ("valve",)
    action_low, action_high = 0.0, 100.0
    step_limit, log_shape, history = 500, (20, 500), 6
    best_parameters = (89.4, 0.9)  # the target temperature, and the fraction of the predicted error removed in a step

    def reset(self, episode_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        states = np.tile([0.0, 0.0, *[INITIAL_VALVE] * DELAY], (episode_count, 1))
        states[:, 0] = rng.uniform(79, 81, episode_count)
        return states, states[:, :2] + [0, MEAN_FEED]

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> StepResult:
        temperature = advance_temperature(states[:, 0], states[:, 2], states[:, 1])
        feed = FEED_PERSISTENCE * states[:, 1] + rng.normal(0, 0.15, len(states))
        measured = temperature + rng.normal(0, 0.1, len(states))
        rewards = 0.5 * (measured - 70) - 0.05 * actions[:, 0] - 100.0 * (measured > TEMPERATURE_LIMIT)
        states = np.column_stack([temperature, feed, states[:, 3:], actions])
        return StepResult(states, np.column_stack([measured, MEAN_FEED + feed]), rewards)

    def make_logged_controller(self, rng: np.random.Generator) -> BatchedPolicy:
        """A PI loop with action noise. Its set point, which is not logged, jumps within 78 to 86 degrees."""
        integral, set_point = np.array(INITIAL_VALVE), np.array(82.0)

        def compute_actions(observations: np.ndarray) -> np.ndarray:
            nonlocal integral, set_point
            count = len(observations)
            set_point = np.where(rng.random(count) < 1 / 60, rng.uniform(78, 86, count), set_point)
            error = set_point - observations[:, 0]
            integral = (integral + error / 12).clip(self.action_low, self.action_high)
            return integral + error + rng.normal(0, 1, count)

        return compute_actions

    def compute_best_actions(self, rows: np.ndarray) -> np.ndarray:
        """Predict the temperature at the end of the dead time, and steer that prediction to the target."""
        target, gain = self.best_parameters
        measured, feeds = rows[:, 0::3], rows[:, 1::3] - MEAN_FEED  # newest first
        valves = np.where(rows[:, 2::3] == 0, INITIAL_VALVE, rows[:, 2::3])  # History pads an episode's start with 0
        temperature = (measured[:, 0] + advance_temperature(measured[:, 1], valves[:, DELAY], feeds[:, 1])) / 2
        feed = feeds[:, 0]
        for lag in reversed(range(DELAY)):
            temperature, feed = advance_temperature(temperature, valves[:, lag], feed), FEED_PERSISTENCE * feed
        desired = temperature + gain * (target - temperature)
        return TIME_CONSTANT * (desired - advance_temperature(temperature, 0.0, feed))
