"""Slow, general solvers that share no code with `cppo_torch.exact`. Its tests and benchmark compare against them."""

from typing import Any

import numpy as np
from scipy.optimize import minimize


def generate_problem(seed: int, states: int = 3, actions: int = 2, n: int = 150) -> tuple[tuple, tuple]:
    """Uniform rewards, Dirichlet kernel and start, discount 0.9; and `n` transitions from uniformly sampled pairs."""
    rng = np.random.default_rng(seed)
    kernel = rng.dirichlet(np.ones(states), (states, actions))
    mdp = rng.random((states, actions)), 0.9, rng.dirichlet(np.ones(states))
    s, a = rng.integers(states, size=n), rng.integers(actions, size=n)
    return mdp, (s, a, np.array([rng.choice(states, p=row) for row in kernel[s, a]]))


def compute_value_and_gradient(mdp: tuple, kernel: np.ndarray, policy: np.ndarray) -> tuple[float, np.ndarray]:
    rewards, gamma, initial = mdp
    inverse = np.linalg.inv(np.eye(len(initial)) - gamma * np.einsum("sa,sat->st", policy, kernel))
    values = inverse @ (policy * rewards).sum(1)
    return initial @ values, gamma * np.einsum("s,sa,t->sat", initial @ inverse, policy, values)


def estimate_mle(mdp: tuple, data: tuple) -> tuple[np.ndarray, np.ndarray]:
    """The MLE, uniform where there is no data, and each pair's fraction of the data."""
    counts = np.zeros((*mdp[0].shape, len(mdp[0])))
    np.add.at(counts, data, 1)
    totals = counts.sum(-1, keepdims=True)
    return np.where(totals > 0, counts / np.maximum(totals, 1), 1 / len(counts)), totals[..., 0] / totals.sum()


def compute_worst_value(mdp: tuple, data: tuple, policy: np.ndarray, xi: float, starts: int = 6) -> float:
    """The minimum value that SLSQP finds from random starts, over the mass added to and removed from every entry."""
    mle, data_fractions = estimate_mle(mdp, data)
    rng = np.random.default_rng(0)
    row_sums = np.kron(np.eye(data_fractions.size), np.ones(len(mle)))
    balance, l1 = np.hstack([row_sums, -row_sums]), np.hstack([row_sums, row_sums])
    weights = data_fractions.ravel()

    def build_kernel(x: np.ndarray) -> np.ndarray:
        return mle + (x[: mle.size] - x[mle.size :]).reshape(mle.shape)

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = compute_value_and_gradient(mdp, build_kernel(x), policy)
        return value, np.concatenate([gradient.ravel(), -gradient.ravel()])

    def restore_feasibility(model: np.ndarray) -> np.ndarray:
        change = model.clip(min=0) / model.clip(min=0).sum(-1, keepdims=True) - mle
        return change * min(1, np.sqrt(xi / max((data_fractions * np.abs(change).sum(-1) ** 2).sum(), 1e-300)))

    constraints = [
        {"type": "eq", "fun": lambda x: balance @ x, "jac": lambda x: balance},
        {
            "type": "ineq",
            "fun": lambda x: xi - weights @ (l1 @ x) ** 2,
            "jac": lambda x: -2 * (weights * (l1 @ x)) @ l1,
        },
    ]
    bounds = [(0, 1)] * mle.size + [(0, mass) for mass in mle.ravel()]
    best = np.inf
    for _ in range(starts):
        change = restore_feasibility(rng.dirichlet(np.full(len(mle), 0.3), data_fractions.shape)).ravel()
        start = np.concatenate([change.clip(min=0), (-change).clip(min=0)])
        options = {"ftol": 1e-11, "maxiter": 200}
        solution = minimize(objective, start, jac=True, bounds=bounds, constraints=constraints, options=options).x
        best = min(best, compute_value_and_gradient(mdp, mle + restore_feasibility(build_kernel(solution)), policy)[0])
    return best


def build_convex_step(mle: np.ndarray, data_fractions: np.ndarray, xi: float, costs: Any) -> Any:
    """The linear step over the ball as a CVXPY problem. `costs[pairs, states]` is an array or a parameter."""
    import cvxpy as cp

    kernel = cp.Variable(mle.shape, nonneg=True)
    moved_mass = cp.multiply(np.sqrt(data_fractions), cp.sum(cp.abs(kernel - mle), axis=1))
    constraints = [cp.sum(kernel, axis=1) == 1, cp.norm(moved_mass) <= np.sqrt(xi)]
    return cp.Problem(cp.Minimize(cp.sum(cp.multiply(costs, kernel))), constraints)
