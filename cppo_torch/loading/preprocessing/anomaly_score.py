"""The distance of each transition from the prediction of a linear model of the data.

Most systems obey some nearly exact linear relations from one step to the next, even through impacts: a position changes
by its mean velocity. The model's residuals are whitened, which gives those relations the most weight, and are divided
by the residual between two unrelated rows. An ordinary step then scores near 0 and a reset near 1, in any units.
"""

import numpy as np

from cppo_torch.data.chunks import apply_to_chunks
from cppo_torch.loading.raw_dataset import RawDataset

MAX_COLUMNS = 128
DIRECTION_COUNT = 8  # only this many of the most exact relations are scored
MIN_RESIDUAL_STD = 0.03  # relative to the standard deviation of the columns
MAX_CONSTANT_CHANGE_RATIO = 0.8  # a column with the same change in more steps is a set point, a mode or a clock


class LinearAnomalyScorer:
    def __init__(self, raw: RawDataset, sample: np.ndarray) -> None:
        """Fit to the transitions from the rows in `sample`, which are in random order, ignoring the worst fits."""
        self._raw, self._angles = raw, list(raw.metadata.cycle_lengths)
        self._radians_per_unit = np.array(
            [2 * np.pi / length for length in raw.metadata.cycle_lengths.values()], np.float32
        )
        states, actions, next_states = (part.astype(float) for part in self.get_transitions(sample))
        inputs, changes = np.concatenate([states, actions], axis=1), next_states - states
        center, scale, width = inputs.mean(axis=0), _compute_inverse_std(inputs), states.shape[1]
        constant_change_ratio = np.isclose(changes, np.median(changes, axis=0), rtol=1e-2, atol=0).mean(axis=0)
        self.target_columns = np.flatnonzero((scale[:width] > 0) & (constant_change_ratio <= MAX_CONSTANT_CHANGE_RATIO))
        self.is_discrete = bool((states == states.round()).all())
        if not len(targets := self.target_columns):
            return
        input_columns = np.flatnonzero(scale)
        features = np.column_stack([((inputs - center) * scale)[:, input_columns], np.ones(len(states))])
        weights, whitening = _fit_robustly(features, (changes * scale[:width])[:, targets])
        self._next_weights = np.zeros((width, whitening.shape[1]))
        self._next_weights[targets] = whitening * scale[targets, None]
        input_weights = np.zeros((len(scale), whitening.shape[1]))
        input_weights[input_columns] = weights[:-1] @ whitening * scale[input_columns, None]
        self._state_weights, self._action_weights = -self._next_weights - input_weights[:width], -input_weights[width:]
        self._bias = center @ input_weights - weights[-1] @ whitening
        unrelated = self._compute_residuals(states, actions, np.roll(next_states, 1, axis=0))
        self._unit = float(np.median(np.linalg.norm(unrelated, axis=1))) or np.inf

    def compute_scores(self) -> np.ndarray:
        """Return the score of the transition from each row, [n]. The last row's is zero."""
        observations = self._raw.observations
        scores = np.zeros(len(observations), np.float32)
        state_weights, action_weights, next_weights, bias = (
            (matrix.T / self._unit).astype(observations.dtype)
            for matrix in (self._state_weights, self._action_weights, self._next_weights, self._bias[None])
        )

        def score_chunk(chunk: slice) -> None:
            states, actions, next_states = self.get_transitions(chunk)
            residuals = state_weights @ states.T
            residuals += np.dot(action_weights, actions.T)
            residuals += next_weights @ next_states.T
            residuals += bias
            scores[chunk] = np.sqrt(np.einsum("ij,ij->j", residuals, residuals))

        apply_to_chunks(score_chunk, observations[:-1])
        return scores

    def compute_joint_scores(self, indices: np.ndarray) -> np.ndarray:
        """Return the scores that remain if any one column of the next state may take its best-fitting value."""
        residuals = self._compute_residuals(*self.get_transitions(indices))
        directions = self._next_weights[self.target_columns]
        directions = directions / np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-300)
        explained = np.square(residuals @ directions.T).max(axis=1) if len(directions) > 1 else 0
        return np.sqrt(np.maximum(np.square(residuals).sum(axis=1) - explained, 0)) / self._unit

    def get_transitions(self, rows: slice | np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the states, actions and next states of `rows`, with each angle as its cosine and sine."""
        observations = self._raw.observations
        return (
            self._embed_angles(observations[rows]),
            self._raw.actions[rows],
            self._embed_angles(observations[1:][rows]),
        )

    def _compute_residuals(self, states: np.ndarray, actions: np.ndarray, next_states: np.ndarray) -> np.ndarray:
        return (
            states @ self._state_weights
            + actions @ self._action_weights
            + next_states @ self._next_weights
            + self._bias
        )

    def _embed_angles(self, states: np.ndarray) -> np.ndarray:
        if not self._angles:
            return states
        angles = states[:, self._angles] * self._radians_per_unit
        return np.concatenate([np.delete(states, self._angles, axis=1), np.cos(angles), np.sin(angles)], axis=1)


def _compute_inverse_std(values: np.ndarray) -> np.ndarray:
    """Return 1 / std per column, or zero for constant columns and those beyond the first `MAX_COLUMNS`."""
    varying = np.flatnonzero(np.ptp(values, axis=0) > 1e-30)[:MAX_COLUMNS]
    scale = np.zeros(values.shape[1])
    scale[varying] = 1 / values[:, varying].std(axis=0)
    return scale


def _fit_robustly(features: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return trimmed least-squares weights, and the map that whitens the residuals along the most exact directions."""
    residuals = targets - np.median(targets, axis=0)
    norms = np.linalg.norm(residuals / (residuals.std(axis=0) + MIN_RESIDUAL_STD), axis=1)
    for median_multiple in (0, 0, 4):
        median, upper_quartile = np.sort(norms)[[len(norms) // 2, 3 * len(norms) // 4]]
        is_inlier = norms <= max(upper_quartile, median_multiple * median)
        inputs = features[is_inlier]
        weights = np.linalg.solve(inputs.T @ inputs + 1e-3 * np.eye(inputs.shape[1]), inputs.T @ targets[is_inlier])
        residuals = targets - features @ weights
        variances, directions = np.linalg.eigh(residuals[is_inlier].T @ residuals[is_inlier] / len(inputs))
        whitening = (directions / np.sqrt(variances + MIN_RESIDUAL_STD**2))[:, :DIRECTION_COUNT]
        norms = np.linalg.norm(residuals @ whitening, axis=1)
    return weights, whitening
