"""The discrete-time linear-quadratic regulator."""

import numpy as np


def compute_lqr_gain(a: np.ndarray, b: np.ndarray, q: np.ndarray, r: np.ndarray, horizon: int = 500) -> np.ndarray:
    """K [actions, states] of u = -K x, for x' = A x + B u and cost x'Qx + u'Ru, by `horizon` Riccati steps."""
    cost_to_go = q
    for _ in range(horizon):
        gain = np.linalg.solve(r + b.T @ cost_to_go @ b, b.T @ cost_to_go @ a)
        closed_loop = a - b @ gain
        cost_to_go = q + gain.T @ r @ gain + closed_loop.T @ cost_to_go @ closed_loop
    return gain
