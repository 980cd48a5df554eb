"""A stirred tank with the van de Vusse reactions A -> B -> C and 2A -> D, whose yield of B peaks at a medium flow."""

import numpy as np

from cppo_torch.suite.plant import Plant
from cppo_torch.suite.simulator import BatchedPolicy, StepResult

RATE_AB, RATE_BC, RATE_AD = 5 / 6, 5 / 3, 1 / 6  # 1/min, 1/min, l/(mol min)
MEAN_FEED, FEED_PERSISTENCE, PERIOD, SUBSTEP_COUNT = 10.0, 0.95, 0.2, 10  # mol/l; the period is in minutes
FLOW_COST = 0.9


def advance_concentrations(a: np.ndarray, b: np.ndarray, feed: np.ndarray, flow: np.ndarray) -> list[np.ndarray]:
    """The concentrations of A and B after one period, at the dilution rate `flow` in 1/min."""
    step = PERIOD / SUBSTEP_COUNT
    for _ in range(SUBSTEP_COUNT):
        a, b = (
            a + step * (flow * (feed - a) - RATE_AB * a - RATE_AD * a**2),
            b + step * (RATE_AB * a - (RATE_BC + flow) * b),
        )
    return [a, b]


class Reactor(Plant):
    """The state is observed. The reward is the outflow of B, less the cost of the flow."""

    name = "reactor"
    observation_names, action_names = ("concentration_a", "concentration_b", "feed"), ("flow",)
    action_low, action_high = 0.0, 10.0
    step_limit, log_shape = 200, (50, 200)
    best_parameters = (2.43, 2.65, 0.11)  # the flow at the nominal state, and its gains for B and the feed

    def reset(self, episode_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        states = rng.normal([3.0, 1.1, MEAN_FEED], [0.3, 0.05, 0.5], (episode_count, 3))
        return states, states

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> StepResult:
        flow = actions[:, 0]
        a, b = advance_concentrations(states[:, 0], states[:, 1], states[:, 2], flow)
        feed = MEAN_FEED + FEED_PERSISTENCE * (states[:, 2] - MEAN_FEED) + rng.normal(0, 0.2, len(states))
        states = np.column_stack([a, b, feed])
        return StepResult(states, states, flow * (b - FLOW_COST))

    def make_logged_controller(self, rng: np.random.Generator) -> BatchedPolicy:
        """Manual operation: a flow of 0.4 to 1.8 that is redrawn once in 15 steps, whatever the state."""
        flow = np.full(1, 0.6)

        def compute_actions(observations: np.ndarray) -> np.ndarray:
            nonlocal flow
            count = len(observations)
            flow = np.where(rng.random(count) < 1 / 15, rng.uniform(0.4, 1.8, count), flow)
            return flow

        return compute_actions

    def compute_best_actions(self, rows: np.ndarray) -> np.ndarray:
        """Linear feedback, with `best_parameters` from a Nelder-Mead search."""
        flow, product_gain, feed_gain = self.best_parameters
        return flow + product_gain * (rows[:, 1] - 1.2) + feed_gain * (rows[:, 2] - MEAN_FEED)
