"""Coverage coefficients of a target distribution over state-action pairs, relative to the data distribution."""

import numpy as np

ZERO_THRESHOLD = 1e-10  # an occupancy or a relative eigenvalue below this is rounding error


def compute_density_ratio(target: np.ndarray, data: np.ndarray) -> float:
    """Return `max(target / data)`, which is infinite if `target` has mass where `data` has none."""
    covered = data > 0
    if (target[~covered] > ZERO_THRESHOLD).any():
        return np.inf
    ratios: np.ndarray = target[covered] / data[covered]
    return float(ratios.max(initial=0))


def compute_relative_condition(target: np.ndarray, data: np.ndarray) -> float:
    """Return `sup_x x' target x / x' data x` for covariance matrices, which may be singular."""
    eigenvalues, eigenvectors = np.linalg.eigh(data)
    size = max(eigenvalues[-1], np.trace(target))
    spanned = eigenvalues > ZERO_THRESHOLD * eigenvalues[-1]
    if np.trace(eigenvectors[:, ~spanned].T @ target @ eigenvectors[:, ~spanned]) > 10 * ZERO_THRESHOLD * size:
        return np.inf
    whitening = eigenvectors[:, spanned] / np.sqrt(eigenvalues[spanned])
    return float(np.max(np.linalg.eigvalsh(whitening.T @ target @ whitening), initial=0))


def compute_feature_condition(features: np.ndarray, target: np.ndarray, data: np.ndarray) -> float:
    """Return the relative condition number of `features[s, a, :]` between two distributions [s, a]."""
    basis = compute_orthonormal_basis(features.reshape(target.size, -1))  # the number does not depend on the basis
    if basis.shape[1] == 0:
        return 0.0
    return compute_relative_condition(*((basis.T * weights.ravel()) @ basis for weights in (target, data)))


def compute_orthonormal_basis(matrix: np.ndarray) -> np.ndarray:
    left_vectors, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    return left_vectors[:, singular_values > ZERO_THRESHOLD * singular_values[0]]
