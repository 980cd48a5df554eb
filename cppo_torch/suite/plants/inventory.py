"""Lost-sales inventory control, with Poisson demand and a lead time of three days."""

import numpy as np

from cppo_torch.suite.plant import Plant
from cppo_torch.suite.simulator import BatchedPolicy, StepResult

MEAN_DEMAND, PRICE, UNIT_COST, HOLDING_COST = 5.0, 10.0, 4.0, 0.5


class Inventory(Plant):
    """The state is observed. The action is continuous, and is rounded to whole units."""

    name = "inventory"
    observation_names, action_names = ("on_hand", "due_1", "due_2"), ("order",)
    action_low, action_high = 0.0, 15.0
    step_limit, log_shape = 200, (50, 200)
    best_parameters = (25, 6)  # the base-stock level, and the largest order

    def constrain_actions(self, actions: np.ndarray) -> np.ndarray:
        return np.rint(super().constrain_actions(actions))

    def reset(self, episode_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        on_hand = rng.integers(10, 21, episode_count)
        states = np.column_stack([on_hand, rng.poisson(MEAN_DEMAND, (episode_count, 2))]).astype(float)
        return states, states

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> StepResult:
        on_hand, due_1, due_2 = states.T
        unsold = np.maximum(on_hand - rng.poisson(MEAN_DEMAND, len(states)), 0)
        rewards = PRICE * (on_hand - unsold) - UNIT_COST * actions[:, 0] - HOLDING_COST * unsold
        states = np.column_stack([unsold + due_1, due_2, actions])
        return StepResult(states, states, rewards)

    def make_logged_controller(self, rng: np.random.Generator) -> BatchedPolicy:
        """A base-stock level of 32, which overstocks, with action noise."""
        return lambda observations: 32 - observations.sum(axis=1) + rng.normal(0, 1, len(observations))

    def compute_best_actions(self, rows: np.ndarray) -> np.ndarray:
        """A capped base-stock policy."""
        level, cap = self.best_parameters
        return np.minimum(level - rows.sum(axis=1), cap)
