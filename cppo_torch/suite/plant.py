"""A simulator with a logged controller, its log, and a best known controller."""

from abc import abstractmethod

import numpy as np

from cppo_torch.suite.simulator import EVALUATION_EPISODES, EVALUATION_SEED, BatchedPolicy, Simulator

LOG_STREAM, LOG_CONTROLLER_STREAM, EVALUATION_CONTROLLER_STREAM = 1, 2, 3  # independent random streams of one seed


class Plant(Simulator):
    """One task of the suite."""

    name: str
    log_shape: tuple[int, int]  # episodes in a log, and the step limit of each

    @abstractmethod
    def make_logged_controller(self, rng: np.random.Generator) -> BatchedPolicy:
        """A new controller for one batch of episodes. It receives single observations, and may keep state."""

    @abstractmethod
    def compute_best_actions(self, rows: np.ndarray) -> np.ndarray:
        """The best known controller: a stateless function of the rows that a learned policy receives."""

    @property
    def env_id(self) -> str:
        return f"cppo/{type(self).__name__}-v0"

    def generate_log(self, seed: int = 0) -> dict[str, np.ndarray]:
        """The logged controller's transitions as D4RL-style arrays, with each episode's rows in order."""
        controller = self.make_logged_controller(np.random.default_rng([seed, LOG_CONTROLLER_STREAM]))
        steps = list(self.generate_transitions(controller, *self.log_shape, np.random.default_rng([seed, LOG_STREAM])))
        arrays = {key: np.stack([step[key] for step in steps], axis=1) for key in steps[0]}
        active = arrays.pop("active")
        return {key: array[active] for key, array in arrays.items()}

    def evaluate_logged_controller(
        self, episode_count: int = EVALUATION_EPISODES, seed: int = EVALUATION_SEED
    ) -> np.ndarray:
        """The logged controller's returns [episode_count], under the disturbances of `evaluate_policy`."""
        controller = self.make_logged_controller(np.random.default_rng([seed, EVALUATION_CONTROLLER_STREAM]))
        return self.evaluate_policy(controller, episode_count, seed, history=1)

    def evaluate_best_controller(
        self, episode_count: int = EVALUATION_EPISODES, seed: int = EVALUATION_SEED
    ) -> np.ndarray:
        """The best known controller's returns [episode_count], under the disturbances of `evaluate_policy`."""
        return self.evaluate_policy(self.compute_best_actions, episode_count, seed)
