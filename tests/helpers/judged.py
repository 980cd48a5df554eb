"""A judge for the toy system that takes a fraction of a second, and that system's true values."""

import numpy as np

from helpers import toy

JUDGE = {"model": toy.TINY["model"], "rollouts": 40, "clone_steps": 60, "fqe_steps": 100, "progress": False}


def judge_overrides():
    flat = {key: value for key, value in JUDGE.items() if key != "model"}
    flat |= {f"model.{key}": value for key, value in JUDGE["model"].items()}
    return [f"judge.{key}={value}" for key, value in flat.items()]


def steer(target):
    """A policy that holds the first column near `target`. The reward is highest at 0.5."""
    return lambda rows: np.clip((target - 0.9 * rows[:, :1]) / 0.3, -1, 1)


def true_value(policy, data, gamma=0.99, steps=50):
    rng, total = np.random.default_rng(0), 0.0
    state = data.observations[data.episode_starts].repeat(50, 0)
    for step in range(steps):
        total += gamma**step * -np.square(state[:, 0] - 0.5).mean()
        state = toy.mean_step(state, policy(state)) + toy.NOISE * rng.normal(size=state.shape)
    return total
