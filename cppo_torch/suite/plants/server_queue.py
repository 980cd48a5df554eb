"""Service-rate control of a finite queue whose arrival rate switches between two levels. The action is discrete."""

from functools import cached_property
from math import comb

import numpy as np

from cppo_torch.suite.plant import Plant
from cppo_torch.suite.simulator import BatchedPolicy, StepResult

CAPACITY, SERVER_COUNT, SOURCE_COUNT = 20, 4, 3
ARRIVAL_PROBABILITIES = np.array([0.2, 0.6])  # of each source in a step, off peak and at peak
SERVICE_PROBABILITY, SWITCH_PROBABILITY = 0.6, 0.05
REVENUE, SERVER_COST, WAITING_COST = 5.0, 1.5, 0.3


def advance_queue(
    length: np.ndarray, servers: np.ndarray, completions: np.ndarray, arrivals: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The next queue length and the reward. Arrivals beyond CAPACITY are lost."""
    served = np.minimum(length, completions)
    rewards = REVENUE * served - SERVER_COST * servers - WAITING_COST * length
    return np.minimum(length - served + arrivals, CAPACITY), rewards


def compute_binomial_probability(successes: np.ndarray, trials: np.ndarray | int, p: np.ndarray | float) -> np.ndarray:
    return np.vectorize(comb)(trials, successes) * p**successes * (1 - p) ** (trials - successes)


class ServerQueue(Plant):
    """The state is observed. The action is the number of servers that run in this step."""

    name = "queue"
    observation_names, action_names = ("length", "peak"), ("servers",)
    action_low, action_high, discrete = 0.0, float(SERVER_COUNT), True
    step_limit, log_shape = 200, (50, 200)

    def reset(self, episode_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        states = rng.integers(0, [6, 2], (episode_count, 2)).astype(float)
        return states, states

    def step(self, states: np.ndarray, actions: np.ndarray, rng: np.random.Generator) -> StepResult:
        length, peak = states.astype(int).T
        successes = rng.random((len(states), SERVER_COUNT)) < SERVICE_PROBABILITY
        completions = (successes & (np.arange(SERVER_COUNT) < actions)).sum(axis=1)
        arrivals = (rng.random((len(states), SOURCE_COUNT)) < ARRIVAL_PROBABILITIES[peak, None]).sum(axis=1)
        length, rewards = advance_queue(length, actions[:, 0], completions, arrivals)
        states = np.column_stack([length, peak ^ (rng.random(len(states)) < SWITCH_PROBABILITY)]).astype(float)
        return StepResult(states, states, rewards)

    def make_logged_controller(self, rng: np.random.Generator) -> BatchedPolicy:
        """One server, plus one for every three jobs; in 20% of steps, a uniformly random number."""

        def compute_actions(observations: np.ndarray) -> np.ndarray:
            count = len(observations)
            random_actions = rng.integers(0, SERVER_COUNT + 1, count)
            return np.where(rng.random(count) < 0.2, random_actions, 1 + observations[:, 0] // 3)

        return compute_actions

    @cached_property
    def optimal_servers(self) -> np.ndarray:
        """The stationary policy [length, peak] of the highest average reward, by value iteration."""
        sizes = (CAPACITY + 1, 2, SERVER_COUNT + 1, SERVER_COUNT + 1, SOURCE_COUNT + 1)
        length, peak, servers, completions, arrivals = np.indices(sizes, sparse=True)
        probabilities = compute_binomial_probability(completions, servers, SERVICE_PROBABILITY)
        probabilities = probabilities * compute_binomial_probability(
            arrivals, SOURCE_COUNT, ARRIVAL_PROBABILITIES[peak]
        )
        next_length, rewards = advance_queue(length, servers, completions, arrivals)
        values = np.zeros(sizes[:2])
        for _ in range(500):
            expected = (1 - SWITCH_PROBABILITY) * values + SWITCH_PROBABILITY * values[:, ::-1]
            action_values = (probabilities * (rewards + expected[next_length, peak])).sum(axis=(3, 4))
            values = action_values.max(axis=2)
        return action_values.argmax(axis=2)

    def compute_best_actions(self, rows: np.ndarray) -> np.ndarray:
        return self.optimal_servers[*rows.astype(int).T]
