"""Each plant as a Gymnasium environment."""

from typing import Any

import gymnasium as gym
import numpy as np

from cppo_torch.suite.plants import PLANTS


class PlantEnv(gym.Env):
    """A batch of one episode of `PLANTS[plant_name]`. `gymnasium.make` adds the step limit."""

    def __init__(self, plant_name: str) -> None:
        self.plant = plant = PLANTS[plant_name]
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (len(plant.observation_names),), np.float64)
        low, high = plant.action_low, plant.action_high
        if plant.discrete:
            self.action_space = gym.spaces.Discrete(int(high - low) + 1, start=int(low))
        else:
            self.action_space = gym.spaces.Box(low, high, (len(plant.action_names),), np.float64)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._states, observations = self.plant.reset(1, self.np_random)
        return observations[0].copy(), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict]:
        result = self.plant.step(self._states, self.plant.constrain_actions(action), self.np_random)
        self._states = result.states
        return result.observations[0].copy(), float(result.rewards[0]), bool(np.any(result.terminals)), False, {}


def register_plants() -> None:
    for name, plant in PLANTS.items():
        gym.register(
            plant.env_id, f"{__name__}:PlantEnv", max_episode_steps=plant.step_limit, kwargs={"plant_name": name}
        )
