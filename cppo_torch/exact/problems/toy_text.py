"""Gymnasium's toy-text environments as exact problems, built from their transition tables."""

from collections.abc import Callable
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from gymnasium.envs.toy_text import CliffWalkingEnv, FrozenLakeEnv, TaxiEnv

from cppo_torch.errors import InputError
from cppo_torch.exact.core import validation
from cppo_torch.exact.core.mdp import FiniteMDP, SparseKernel
from cppo_torch.exact.interface import ModelClass
from cppo_torch.exact.models.finite import Finite
from cppo_torch.exact.models.mixture import LinearMixture
from cppo_torch.exact.models.tabular import Tabular
from cppo_torch.exact.problems.examples import Example, build_sampler
from cppo_torch.exact.problems.from_npz import load_model_class
from cppo_torch.exact.problems.problem import Problem, sample_problem


class EnvironmentSpec(NamedTuple):
    make_env: Callable[[bool], Any]  # the environment, slippery or not
    slippery: bool
    intended_outcome: int  # the index of the intended move among a slippery pair's three outcomes
    actions: str


def _build_lake_spec(size: str) -> EnvironmentSpec:
    return EnvironmentSpec(
        lambda slippery: FrozenLakeEnv(map_name=size, is_slippery=slippery), True, 1, "left down right up"
    )


_CLIFF = EnvironmentSpec(lambda slippery: CliffWalkingEnv(is_slippery=slippery), False, 1, "up right down left")
_TAXI = EnvironmentSpec(lambda slippery: TaxiEnv(is_rainy=slippery), False, 0, "south north east west pickup dropoff")
ENVIRONMENTS = {
    "frozenlake": _build_lake_spec("4x4"),
    "frozenlake-8x8": _build_lake_spec("8x8"),
    "cliffwalking": _CLIFF,
    "cliffwalking-slippery": _CLIFF._replace(slippery=True),
    "taxi": _TAXI,
    "taxi-rainy": _TAXI._replace(slippery=True),
}
OUTCOME_COUNT = 3


def _read_outcomes(env: Any) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return successors and probabilities [s, a, outcome], and mean rewards [s, a]. A single outcome is repeated."""
    terminal_state = len(env.P)
    shape = (terminal_state + 1, len(env.P[0]), OUTCOME_COUNT)
    successors, probabilities, rewards = np.full(shape, terminal_state), np.zeros(shape), np.zeros(shape[:2])
    probabilities[terminal_state, :, 0] = 1
    for state, action in product(range(terminal_state), range(shape[1])):
        for outcome, (probability, successor, reward, terminated) in enumerate(env.P[state][action]):
            successors[state, action, outcome:] = terminal_state if terminated else successor
            probabilities[state, action, outcome] = probability
            rewards[state, action] += probability * reward
    return successors, probabilities, rewards


class ToyTextEnvironment:
    """States keep their Gymnasium indices, and an absorbing `terminal_state` is appended."""

    def __init__(self, name: str, gamma: float = 0.95) -> None:
        if name not in ENVIRONMENTS:
            raise InputError(f"{name!r} is not one of {', '.join(ENVIRONMENTS)}")
        self.spec = ENVIRONMENTS[name]
        self.env = self.spec.make_env(self.spec.slippery)
        self.terminal_state = len(self.env.P)
        successors, probabilities, rewards = _read_outcomes(self.env)
        self.mdp = FiniteMDP(rewards, gamma, np.append(self.env.initial_state_distrib, 0))
        self.truth = SparseKernel(
            np.arange(probabilities.size) // OUTCOME_COUNT, successors.ravel(), probabilities.ravel()
        )

    def build_example(self, model: str | ModelClass = "tabular", epsilon: float = 0.3) -> Example:
        """Sample from the discounted occupancy of an `epsilon`-greedy optimal policy.

        The named classes know that the terminal state is absorbing. For a `ModelClass`, the data include its
        self-loops. The tabular class indexes `reachable_states`, and the others index all states.
        """
        epsilon = validation.validate_number("epsilon", epsilon, 0, np.nextafter(1, 2), allow_low=True)
        behavior_policy = (1 - epsilon) * self.mdp.compute_optimal_policy(self.truth) + epsilon / self.mdp.actions
        occupancy = self.mdp.evaluate_policy(self.truth, behavior_policy).visitation[:, None] * behavior_policy
        occupancy *= occupancy > 1e-12
        if not isinstance(model, str):
            return Example(model, self.truth, build_sampler(self.truth, occupancy))
        occupancy[self.terminal_state] = 0
        if model == "tabular":
            return self._build_tabular_example(occupancy)
        return Example(self._build_model_class(model), self.truth, build_sampler(self.truth, occupancy))

    @cached_property
    def reachable_states(self) -> np.ndarray:
        """The sorted indices of the states that some policy can reach. The last is `terminal_state`."""
        rows, columns, mass = self.truth
        reachable = self.mdp.initial > 0
        reachable[self.terminal_state] = True
        while not reachable[successors := columns[reachable[rows // self.mdp.actions] & (mass > 0)]].all():
            reachable[successors] = True
        return np.flatnonzero(reachable)

    def _build_tabular_example(self, occupancy: np.ndarray) -> Example:
        """Restrict the MDP to `reachable_states`, because the adversary can move mass to any state of the class."""
        states, (rows, columns, mass) = self.reachable_states, self.truth
        sources, actions = np.divmod(rows, self.mdp.actions)
        mask = np.isin(sources, states) & (mass > 0)
        pairs = states.searchsorted(sources[mask]) * self.mdp.actions + actions[mask]
        truth = SparseKernel(pairs, states.searchsorted(columns[mask]), mass[mask])
        model_class = Tabular(self.mdp.rewards[states], self.mdp.gamma, self.mdp.initial[states], [len(states) - 1])
        return Example(model_class, truth, build_sampler(truth, occupancy[states]))

    def _build_model_class(self, model: str) -> ModelClass:
        """The mixture class knows each outcome's successor but not its probability. The finite class has a grid."""
        mdp_parameters = self.mdp.rewards, self.mdp.gamma, self.mdp.initial
        if model not in ("mixture", "finite"):
            raise InputError(f"model={model} requires its features as structure=FILE.npz")
        successors = np.roll(_read_outcomes(self.spec.make_env(True))[0], -self.spec.intended_outcome, axis=2)
        psi = np.eye(self.mdp.states)[successors].swapaxes(2, 3)
        if model == "mixture":
            return LinearMixture(*mdp_parameters, psi)
        slip_probabilities = np.array([0, 0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 1 / 3, 0.4])
        return Finite(
            *mdp_parameters,
            np.moveaxis(psi @ np.array([1 - 2 * slip_probabilities, slip_probabilities, slip_probabilities]), -1, 0),
        )

    def build_problem(self, model: str, structure: str | None, epsilon: float, n: int, seed: int) -> Problem:
        """Sample `n` transitions for the class `model`, whose arrays are in the file `structure` if that is given."""
        model_class: str | ModelClass = model
        if structure:
            defaults = {"rewards": self.mdp.rewards, "initial": self.mdp.initial}
            model_class = load_model_class(model, structure, self.mdp.gamma, defaults)
            if (shape := model_class.mdp.rewards.shape) != self.mdp.rewards.shape:
                expected = list(self.mdp.rewards.shape)
                raise InputError(f"{structure}: rewards has shape {list(shape)}; the environment's is {expected}")
        all_names = list(map(str, range(self.terminal_state)))
        names = list(map(str, self.reachable_states[:-1])) if model_class == "tabular" else all_names
        return sample_problem(self.build_example(model_class, epsilon), n, seed)._replace(
            state_names=names,
            output_state_names=all_names,
            action_names=self.spec.actions.split(),
            user_structure=bool(structure),
        )
