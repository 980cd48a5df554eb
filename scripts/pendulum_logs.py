"""Prepare three logs of a physical pendulum for training, and define the reward.

The logs have the columns time, position (radians, 0 hanging down), velocity and torque.
"""

from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

LOG_PERIOD = 0.005  # seconds from one logged row to the next
PERIOD = 0.1  # seconds from one action to the next
VELOCITY_LAG = 4  # velocity is the position's slope over this many rows
SWING = 19.0  # (rad/s)^2, the square of the frequency of small swings
OFFSET_COUNT = 10
# The intervals of each log, in seconds, with no external force on the arm. The long rest at the end is excluded.
UNDISTURBED_INTERVALS = {
    "energy_shaping.csv": [(0, 6.6), (7.6, 11.0), (12.35, 15.8), (16.25, 20)],
    "pd.csv": [(0, 4.1), (4.8, 6.7), (7.1, 9.8), (11.8, 18)],
    "sac.csv": [(0, 6.5), (10.9, 13.8), (15.05, 17.9), (18.3, 21.9), (22.3, 26)],
}


def read_segments(logs: Path) -> list[pl.DataFrame]:
    """Return the undisturbed segments of the logs, with velocity computed from the encoder, which is far less noisy."""
    slope = pl.col("position").diff(VELOCITY_LAG) / pl.col("time").diff(VELOCITY_LAG)
    frames = {
        name: pl.read_csv(logs / name).with_columns(velocity=slope).drop_nulls() for name in UNDISTURBED_INTERVALS
    }
    return [
        frames[name].filter(pl.col("time").is_between(*interval))
        for name in UNDISTURBED_INTERVALS
        for interval in UNDISTURBED_INTERVALS[name]
    ]


def prepare(logs: Path) -> pl.DataFrame:
    """Return each segment and its mirror image at several offsets, so that resampling uses most rows."""
    offsets = range(0, round(PERIOD / LOG_PERIOD), round(PERIOD / LOG_PERIOD / OFFSET_COUNT))
    return pl.concat(
        segment.slice(offset).with_columns(pl.col("position", "velocity", "torque") * sign, episode=index)
        for index, (segment, sign, offset) in enumerate(product(read_segments(logs), (1, -1), offsets))
    )


def tilt_from_upright(position: np.ndarray) -> np.ndarray:
    return position % (2 * np.pi) - np.pi


def reward(observations: np.ndarray, actions: np.ndarray, next_observations: np.ndarray) -> np.ndarray:
    """Return up to 1 for having just the energy that reaches the top, and up to 0.5 more for being there."""
    position, velocity = next_observations.T
    amplitude = np.sqrt((1 - np.cos(position) + velocity**2 / (2 * SWING)) / 2)
    return 1 - np.abs(amplitude - 1) + 0.5 * np.exp(-((tilt_from_upright(position) / 0.4) ** 2))
