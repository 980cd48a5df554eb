"""Policy evaluation and planning in a finite MDP."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.linalg import lapack
from scipy.sparse.linalg import LinearOperator, bicgstab, splu

from cppo_torch.exact.core import validation

DENSE_SOLVE_STATES = 200
MAX_EXPANDED_ENTRIES = 200_000_000
MAX_POLICY_ITERATIONS = 500


class SparseKernel(NamedTuple):
    """A kernel in coordinate format. The row of a state-action pair is `s * actions + a`; duplicates are summed."""

    rows: np.ndarray
    columns: np.ndarray
    mass: np.ndarray

    @classmethod
    def from_dense(cls, kernel: np.ndarray) -> SparseKernel:
        matrix = kernel.reshape(-1, kernel.shape[-1])
        rows, columns = np.nonzero(matrix > 0)
        return cls(rows, columns, matrix[rows, columns])

    def describe_entry(self, entry: int, actions: int) -> str:
        state, action = divmod(self.rows[entry], actions)
        return f"the transition from state {state} by action {action} to state {self.columns[entry]}"

    def to_dense(self, states: int, actions: int) -> np.ndarray:
        validation.check_limit("entries in a dense kernel [s, a, s']", states * actions * states, MAX_EXPANDED_ENTRIES)
        flat = np.bincount(self.rows * states + self.columns, self.mass, states * actions * states)
        return flat.reshape(states, actions, states)


Kernel = np.ndarray | SparseKernel


class BellmanSolution(NamedTuple):
    value: float
    values: np.ndarray  # [s]
    q: np.ndarray  # [s, a]
    visitation: np.ndarray  # [s], discounted and unnormalized: it sums to 1 / (1 - gamma)


class FiniteMDP:
    """An MDP without its kernel: `rewards[s, a]`, the discount `gamma` and the initial distribution `initial[s]`."""

    def __init__(self, rewards: ArrayLike, gamma: float, initial: ArrayLike) -> None:
        self.rewards = validation.validate_floats("rewards", rewards, (None, None))
        self.states, self.actions = self.rewards.shape
        self.gamma = validation.validate_discount(gamma)
        self.initial = validation.validate_distributions("initial", initial, (self.states,))

    @property
    def min_value(self) -> float:
        return float(self.rewards.min()) / (1 - self.gamma)

    @property
    def value_range(self) -> float:
        return float(np.ptp(self.rewards)) / (1 - self.gamma)

    def compute_expectation(self, kernel: Kernel, values: np.ndarray) -> np.ndarray:
        """Return the expectation of `values[s']` under `kernel`, of shape [s, a]."""
        if isinstance(kernel, SparseKernel):
            flat = np.bincount(kernel.rows, kernel.mass * values[kernel.columns], self.rewards.size)
            return flat.reshape(self.rewards.shape)
        return kernel @ values

    def build_transition_matrix(self, kernel: Kernel, policy: np.ndarray) -> np.ndarray:
        """Return the state transition matrix of `policy`, of shape [s, s']."""
        if isinstance(kernel, SparseKernel):
            positions = kernel.rows // self.actions * self.states + kernel.columns
            flat = np.bincount(positions, kernel.mass * policy.ravel()[kernel.rows], self.states**2)
            return flat.reshape(self.states, self.states)
        return (policy[:, None, :] @ kernel)[..., 0, :]

    def build_bellman_system(self, kernel: Kernel, policy: np.ndarray) -> DenseSystem | SparseSystem:
        """Return the linear system `I - gamma P_policy`, whose solutions are the values and the state visitation."""
        if isinstance(kernel, SparseKernel) and self.states > DENSE_SOLVE_STATES:
            flow = kernel.mass * policy.ravel()[kernel.rows]
            nonzero = flow > 0
            positions = (kernel.rows[nonzero] // self.actions, kernel.columns[nonzero])
            return SparseSystem(
                sparse.csr_array((self.gamma * flow[nonzero], positions), shape=(self.states, self.states))
            )
        return DenseSystem(self.gamma * self.build_transition_matrix(kernel, policy))

    def evaluate_policy(
        self, kernel: Kernel, policy: np.ndarray, warm_start: BellmanSolution | None = None
    ) -> BellmanSolution:
        """Solve the Bellman equation. `warm_start` is the initial guess of the iterative solver."""
        system = self.build_bellman_system(kernel, policy)
        values = system.solve((policy * self.rewards).sum(1), warm_start.values if warm_start else None)
        visitation = system.solve(self.initial, warm_start.visitation if warm_start else None, transpose=True)
        q = self.rewards + self.gamma * self.compute_expectation(kernel, values)
        return BellmanSolution(float(self.initial @ values), values, q, visitation)

    def compute_optimal_policy(self, kernel: Kernel, rewards: np.ndarray | None = None) -> np.ndarray:
        """Return an optimal deterministic policy, by policy iteration."""
        rewards = self.rewards if rewards is None else rewards
        policy, values = build_greedy_policy(rewards), None
        for _ in range(MAX_POLICY_ITERATIONS):
            values = self.build_bellman_system(kernel, policy).solve((policy * rewards).sum(1), values)
            improved = improve_policy(policy, rewards + self.gamma * self.compute_expectation(kernel, values))
            if improved is policy:
                break
            policy = improved
        return policy


class DenseSystem:
    def __init__(self, discounted_chain: np.ndarray) -> None:
        self.factors, self.pivots, _ = lapack.dgetrf(np.eye(len(discounted_chain)) - discounted_chain)

    def solve(self, rhs: np.ndarray, initial_guess: np.ndarray | None = None, transpose: bool = False) -> np.ndarray:
        return lapack.dgetrs(self.factors, self.pivots, rhs, trans=int(transpose))[0]


class SparseSystem:
    """BiCGSTAB for fast-mixing chains, whose LU factors fill in, and sparse LU where it does not converge."""

    def __init__(self, discounted_chain: sparse.csr_array) -> None:
        self.matrix = sparse.eye_array(discounted_chain.shape[0], format="csr") - discounted_chain

    def solve(self, rhs: np.ndarray, initial_guess: np.ndarray | None = None, transpose: bool = False) -> np.ndarray:
        matrix = self.matrix.T if transpose else self.matrix
        operator = LinearOperator(matrix.shape, matrix.dot, dtype=np.float64)
        with np.errstate(all="ignore"):
            # A dense initial guess prevents a breakdown when the initial distribution is sparse.
            start = rhs + np.abs(rhs).mean() if initial_guess is None else initial_guess
            solution, _ = bicgstab(operator, rhs, x0=start, rtol=1e-11, maxiter=150)
            converged = np.linalg.norm(matrix @ solution - rhs) <= 1e-10 * np.linalg.norm(rhs)
        return solution if converged else splu(self.matrix.tocsc()).solve(rhs, "T" if transpose else "N")


def build_greedy_policy(q: np.ndarray) -> np.ndarray:
    return (np.arange(q.shape[1]) == q.argmax(1)[:, None]).astype(np.float64)


def improve_policy(policy: np.ndarray, q: np.ndarray) -> np.ndarray:
    """Return the greedy improvement of `policy`, or `policy` itself if no state gains more than rounding error."""
    improvable = q.max(1) - (policy * q).sum(1) > 1e-9 * np.abs(q).max()
    return np.where(improvable[:, None], build_greedy_policy(q), policy) if improvable.any() else policy
