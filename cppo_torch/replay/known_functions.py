"""Apply the user's reward and termination functions, which take NumPy arrays in the user's units, to model steps."""

import numpy as np

from cppo_torch.data.dataset import Dataset
from cppo_torch.data.functions import FUNCTION_ATTRIBUTES, TransitionFunction, call_transition_function
from cppo_torch.data.spec import Spec
from cppo_torch.errors import InputError

CHECKED_ROW_COUNT = 2000
REWARD_TOLERANCE = 1e-4  # as a fraction of the dataset's largest absolute reward


class ObservationDecoder:
    """Gives a model's observation, without its history, the form of a logged one.

    A cyclic column is wrapped around the center of its logged range. A column of whole numbers is rounded.
    """

    def __init__(self, spec: Spec, centers: np.ndarray, is_whole: np.ndarray) -> None:
        self.centers, self.is_whole = centers, is_whole  # each [observation]
        self.periods = {index: period for index, period in spec.cycle_lengths.items() if index < len(centers)}

    @classmethod
    def from_dataset(cls, data: Dataset) -> ObservationDecoder:
        observations = data.observations[:, : data.spec.sizes[0]]
        centers = (observations.min(0).astype(float) + observations.max(0)) / 2
        return cls(data.spec, centers, np.array([(column == column.round()).all() for column in observations.T]))

    def wrap(self, rows: np.ndarray) -> np.ndarray:
        """Map [..., row] to [..., observation], without rounding."""
        observations = rows[..., : len(self.centers)].astype(float)
        for index, period in self.periods.items():
            observations[..., index] -= period * np.round((observations[..., index] - self.centers[index]) / period)
        return observations

    def decode(self, rows: np.ndarray) -> np.ndarray:
        observations = self.wrap(rows)
        return np.where(self.is_whole, observations.round(), observations)

    def call_function(
        self, function: TransitionFunction, label: str, rows: np.ndarray, actions: np.ndarray, next_rows: np.ndarray
    ) -> np.ndarray:
        """Return `function` of decoded transitions, [batch]. A model may leave its domain, so NaN is not an error."""
        with np.errstate(all="ignore"):
            return call_transition_function(function, label, self.decode(rows), actions, self.decode(next_rows))


def verify_functions(data: Dataset) -> None:
    """Raise an `InputError` unless the functions of `data`, called as in a rollout, reproduce a sample of its rows."""
    if not data.function_keys:
        return
    decoder, generator = ObservationDecoder.from_dataset(data), np.random.default_rng(0)
    candidates = np.flatnonzero(data.has_next_observation)
    extremes = [data.rewards.argmin(), data.rewards.argmax(), *np.flatnonzero(data.terminals)[:CHECKED_ROW_COUNT]]
    indices = np.append(generator.permutation(candidates)[:CHECKED_ROW_COUNT], extremes)
    if not len(indices := indices[data.has_next_observation[indices]]):
        return
    transitions = data.observations[indices], data.actions[indices], data.next_observations[indices]
    for key in data.function_keys:
        expected = (data.rewards if key == "reward" else data.terminals)[indices].astype(float)
        actual = decoder.call_function(getattr(data, FUNCTION_ATTRIBUTES[key]), f"{key}=", *transitions)
        is_equal = np.abs(actual - expected) <= REWARD_TOLERANCE * np.abs(expected).max()
        # A float32 log can round to the other side of a threshold in the function.
        if np.count_nonzero(~is_equal) > (data.observations.dtype == np.float32) * len(indices) // 500:
            index = int(is_equal.argmin())
            raise InputError(
                f"{key}= returns {actual[index]:g} for transition {indices[index]} of {data.name}, which stores "
                f"{expected[index]:g}. It must be the function that the data was loaded with, depend on each row "
                "alone, and be periodic in every angle and periodic column"
            )
