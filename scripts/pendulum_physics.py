"""A rigid pendulum with friction, fitted to the logs, to try a policy on. Training never sees it."""

from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pendulum_logs import LOG_PERIOD, PERIOD, VELOCITY_LAG, read_segments
from scipy.optimize import least_squares

PREDICTION_ROWS = 60  # rows that the fit predicts from one start
MARGIN_ROWS = 5  # rows on each side of a start that give its velocity


class Pendulum(NamedTuple):
    inertia: float  # kg m^2
    gravity_torque: float  # N m, gravity's torque on the level arm
    damping: float  # N m s
    friction: float  # N m

    def simulate_step(
        self, position: np.ndarray, velocity: np.ndarray, torque: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        drag = self.damping * velocity + self.friction * np.tanh(velocity / 0.05)
        velocity = velocity + LOG_PERIOD * (torque - self.gravity_torque * np.sin(position) - drag) / self.inertia
        return position + LOG_PERIOD * velocity, velocity

    def simulate_policy(
        self, policy: Callable[[np.ndarray], np.ndarray], position: np.ndarray, seconds: float
    ) -> np.ndarray:
        """Return position and torque `[step, start, 2]`, from rest. Velocity is estimated as in `read_segments`."""
        velocity, recent = np.zeros_like(position), deque([position] * (VELOCITY_LAG + 1), VELOCITY_LAG + 1)
        steps = []
        for _ in range(round(seconds / PERIOD)):
            torque = policy(np.column_stack([position, (position - recent[0]) / (VELOCITY_LAG * LOG_PERIOD)]))[:, 0]
            steps.append(np.column_stack([position, torque]))
            for _ in range(round(PERIOD / LOG_PERIOD)):
                position, velocity = self.simulate_step(position, velocity, torque)
                recent.append(position)
        return np.array(steps)


def fit_pendulum(logs: Path) -> tuple[Pendulum, float]:
    """Return the pendulum that solution predicts the moving arm 0.3 s ahead, and its median error there in radians."""
    parts = [segment.select("position", "torque").to_numpy() for segment in read_segments(logs)]
    windows = np.array(
        [
            part[start - MARGIN_ROWS : start + PREDICTION_ROWS]
            for part in parts
            for start in range(MARGIN_ROWS, len(part) - PREDICTION_ROWS, 20)
        ]
    )
    positions, torques = windows[np.ptp(windows[..., 0], axis=1) > 0.1].T
    speeds = (positions[2 * MARGIN_ROWS] - positions[0]) / (2 * MARGIN_ROWS * LOG_PERIOD)

    def compute_residuals(parameters: np.ndarray) -> np.ndarray:
        position, velocity = positions[MARGIN_ROWS], speeds
        for torque in torques[MARGIN_ROWS:-1]:
            position, velocity = Pendulum(*parameters).simulate_step(position, velocity, torque)
        return position - positions[-1]

    solution = least_squares(
        compute_residuals, [0.15, 3, 0.05, 0.1], bounds=([0.01, 0, 0, 0], np.inf), loss="cauchy", f_scale=0.02
    )
    return Pendulum(*solution.x.tolist()), float(np.median(np.abs(solution.fun)))
