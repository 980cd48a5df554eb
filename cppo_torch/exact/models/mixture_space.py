"""The version space of a linear mixture: a convex set of parameters, on which the value is not convex."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtri

from cppo_torch.errors import InputError
from cppo_torch.exact.bounds.linearization import Linearization
from cppo_torch.exact.bounds.rectangular import compute_hull_values
from cppo_torch.exact.core.coverage import compute_feature_condition
from cppo_torch.exact.core.mdp import FiniteMDP, Kernel, SparseKernel
from cppo_torch.exact.interface import PolicyEvaluation
from cppo_torch.exact.models.discrete import DiscreteSpace
from cppo_torch.exact.optimization.branch_and_bound import run_branch_and_bound
from cppo_torch.exact.optimization.l1_ball import L1Ball
from cppo_torch.exact.optimization.polytope import Polytope

MAX_BRANCHING_PARAMETERS = 4
BOX_CUT_COUNT = 96  # in total: the faces of the box share their cutting planes
MAX_SPLIT_COUNT = 60
RANDOM_START_COUNT = 4
COVERAGE_SAMPLES = 32
MIN_LIKELIHOOD = 1e-12


class AffineKernels(NamedTuple):
    """The kernels `offset + slopes @ point`, for the points of `valid`. The origin is its Chebyshev center.

    The slopes are orthonormal, so the distance between two points equals that between their kernels.
    """

    offset: np.ndarray  # [s, a, s']
    slopes: np.ndarray  # [s, a, s', d]
    valid: Polytope


class MixtureSpace(DiscreteSpace):
    """A model is its displacement from the MLE, in the coordinates of `AffineKernels`."""

    def __init__(self, mdp: FiniteMDP, counts: SparseKernel, family: AffineKernels) -> None:
        super().__init__(mdp, counts.rows, counts.mass)
        self.size = family.slopes.shape[-1]
        self.center = np.zeros(self.size)
        point = _maximize_likelihood(family, counts)
        self.estimate = family.offset + family.slopes @ point
        self.valid = Polytope(family.valid.normals, family.valid.limits - family.valid.normals @ point)
        self.interior_point = -point
        # Only entries that depend on the parameters: for most features these are few.
        self.entries = np.flatnonzero(family.slopes.any(-1))
        self.slopes = family.slopes.reshape(-1, self.size)[self.entries]
        self.rows, self.columns = np.divmod(self.entries, mdp.states)
        self.pair_sum_matrix = sparse.csr_array(
            (np.ones(len(self.rows)), (self.rows, np.arange(len(self.rows)))), shape=(mdp.rewards.size, len(self.rows))
        )

    def build_kernel(self, model: np.ndarray) -> np.ndarray:
        kernel = self.estimate.copy()
        kernel.reshape(-1)[self.entries] += self.slopes @ model
        return kernel

    def compute_textbook_radius(self, delta: float) -> float:
        """Wilks's theorem and Pinsker's inequality: conservative for large samples, and not proven for small ones."""
        return float(chdtri(self.size, delta) / self.n)

    def get_radius_caveat(self, name: str) -> str | None:
        return "its level is asymptotic"

    def _compute_norm(self, step: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the root mean squared L1 norm of `step`, and a subgradient of it."""
        changes = self.slopes @ step
        l1 = np.bincount(self.rows, np.abs(changes), self.data_fractions.size)
        weighted = self.data_fractions.ravel() * l1
        norm = float(np.sqrt(weighted @ l1))
        return norm, (weighted[self.rows] * np.sign(changes)) @ self.slopes / (norm or 1)

    def _restore_feasibility(self, step: np.ndarray) -> np.ndarray:
        """Return a member near `step`. It backtracks to an interior point, since the MLE may be on the boundary."""
        step = self.interior_point + (step - self.interior_point) * self.valid.compute_feasible_fraction(
            self.interior_point, step - self.interior_point
        )
        return step * min(1, np.sqrt(self.xi) / max(self._compute_norm(step)[0], 1e-300))

    def _compute_value_features(self, values: np.ndarray) -> np.ndarray:
        """Return the gradient of each pair's expected next value with respect to the parameters, [pairs, d]."""
        return self.pair_sum_matrix @ (self.slopes * values[self.columns, None])

    def _compute_coefficient(self, policy: np.ndarray, occupancy: np.ndarray, truth: Kernel) -> float:
        """Return the maximum condition number of `psi @ V` over `truth` and random models at distance `xi`.

        It is an estimate, from below, of the supremum over all such models.
        """
        center = self.slopes.T @ (self.to_dense(truth) - self.estimate).ravel()[self.entries]
        steps = [self.center]
        for direction in np.random.default_rng(0).normal(size=(COVERAGE_SAMPLES, self.size)):
            step = direction * np.sqrt(self.xi) / max(self._compute_norm(direction)[0], 1e-9)
            steps.append(step * self.valid.compute_feasible_fraction(center, step))
        values = (self.evaluate_policy(policy, center + step).detail.values for step in steps)
        return max(
            compute_feature_condition(self._compute_value_features(v - v.mean()), occupancy, self.data_fractions)
            for v in values
        )

    @cached_property
    def bounding_box(self) -> tuple[np.ndarray, np.ndarray]:
        """A box that contains the version space. Computing it adds cutting planes to `outer_polytope`."""
        high = np.full(self.size, np.sqrt(2 * self.data_fractions.size))
        low, max_cuts = -high, max(1, BOX_CUT_COUNT // (2 * self.size))
        for axis, costs in enumerate(np.eye(self.size)):
            low[axis] = min(0, self._bound_linear_minimum(costs, low, high, 0.05, max_cuts))
            high[axis] = max(0, -self._bound_linear_minimum(-costs, low, high, 0.05, max_cuts))
        return low, high

    @cached_property
    def outer_polytope(self) -> Polytope:
        """A polytope that contains the version space, and shrinks as cutting planes are added."""
        return Polytope(self.valid.normals, self.valid.limits)

    def _add_cutting_plane(self, step: np.ndarray, slack: float) -> bool:
        norm, subgradient = self._compute_norm(step)
        outside = norm > np.sqrt(self.xi) * (1 + slack) + 1e-12
        if outside:
            length = np.linalg.norm(subgradient)
            self.outer_polytope.add_constraint(subgradient / length, np.sqrt(self.xi) / length)
        return bool(outside)

    def _bound_linear_minimum(
        self, costs: np.ndarray, low: np.ndarray, high: np.ndarray, slack: float, max_cuts: int
    ) -> float:
        """Return a lower bound on `costs @ step` over the members in a box, by Kelley's cutting-plane method."""
        for _ in range(max_cuts):
            bound, step = self.outer_polytope.minimize_linear(costs, low, high)
            if step is None or not self._add_cutting_plane(step, slack):
                break
        return bound

    def get_initial_models(self, policy: np.ndarray) -> list[np.ndarray]:
        low, high = self.bounding_box
        corners = np.random.default_rng(0).uniform(low, high, (RANDOM_START_COUNT, self.size))
        return [self.center, *map(self._restore_feasibility, corners)]

    def minimize_value(self, policy: np.ndarray, start: PolicyEvaluation, tolerance: float) -> PolicyEvaluation:
        """Run SLSQP with the norm constraint. Cutting planes approximate it where it is not differentiable."""
        if self.xi == 0 and self.data_fractions.all():
            return start
        low, high = self.bounding_box
        scaling = np.maximum(high - low, 1e-9)
        size = np.abs(self._compute_gradient(policy, start) * scaling).sum() + tolerance
        radius = max(np.sqrt(self.xi), 1e-9)

        def objective(point: np.ndarray) -> tuple[float, np.ndarray]:
            evaluation = self.evaluate_policy(policy, point * scaling)
            return (evaluation.value - start.value) / size, self._compute_gradient(policy, evaluation) * scaling / size

        ball = {
            "type": "ineq",
            "fun": lambda point: (np.sqrt(self.xi) - self._compute_norm(point * scaling)[0]) / radius,
            "jac": lambda point: -self._compute_norm(point * scaling)[1] * scaling / radius,
        }
        best = start
        for _ in range(3):
            active = (
                np.maximum(self.outer_polytope.normals * low, self.outer_polytope.normals * high).sum(1)
                >= self.outer_polytope.limits - 1e-9
            )
            scaled = Polytope(self.outer_polytope.normals[active] * scaling, self.outer_polytope.limits[active])
            step = scaling * scaled.minimize_smooth(
                objective, best.model / scaling, max(tolerance / size, 1e-7), [ball]
            )
            best = min(
                best,
                self.evaluate_policy(policy, self._restore_feasibility(step)),
                key=lambda evaluation: evaluation.value,
            )
            if not self._add_cutting_plane(step, slack=1e-3):
                break
        return best

    def _compute_gradient(self, policy: np.ndarray, evaluation: PolicyEvaluation) -> np.ndarray:
        weights = self.compute_occupancy_weights(policy, evaluation.detail.visitation)
        return (weights[self.rows] * evaluation.detail.values[self.columns]) @ self.slopes

    def _compute_mass_limits(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """Return the maximum mass that each pair can move, for steps within the box `[low, high]`."""
        entries = np.abs(self.slopes @ (low + high)) + np.abs(self.slopes) @ (high - low)
        return self.pair_sum_matrix @ entries / 4

    @cached_property
    def ball(self) -> L1Ball:
        """The tabular L1 ball that contains the version space, with the tighter mass limits of the parameter box."""
        ball = L1Ball(SparseKernel.from_dense(self.estimate), self.data_fractions.ravel(), self.xi)
        ball.mass_limits = np.minimum(ball.mass_limits, self._compute_mass_limits(*self.bounding_box))
        return ball

    @property
    def mass_limits(self) -> np.ndarray:
        return self.ball.mass_limits

    def compute_lower_bound(self, policy: np.ndarray, worst: PolicyEvaluation, tolerance: float) -> float:
        """Return the maximum of the hull bound, the linearization bound and, for few parameters, branch and bound."""
        mdp, ball, (low, high) = self.mdp, self.ball, self.bounding_box
        self._add_cutting_plane(worst.model * 2, slack=0)  # the tangent at the worst model
        linearization = Linearization(mdp, self.estimate, policy)
        minimum = self._bound_linear_minimum(
            linearization.occupancy_weights @ self._compute_value_features(linearization.values),
            low,
            high,
            1e-3,
            max_cuts=40,
        )
        bound = max(
            float(mdp.initial @ compute_hull_values(mdp, ball.center, ball.mass_limits, policy)),
            linearization.compute_lower_bound(lambda weights: ball.bound_moved_mass(np.abs(weights)), minimum),
        )
        if bound >= worst.value - tolerance or self.size > MAX_BRANCHING_PARAMETERS:
            return bound
        branched = run_branch_and_bound(
            lambda *box: self._bound_box(policy, *box), low, high, worst.value - tolerance, MAX_SPLIT_COUNT
        )
        return max(bound, branched)

    def _bound_box(self, policy: np.ndarray, low: np.ndarray, high: np.ndarray) -> tuple[float, int]:
        """Linearize around the box's midpoint. The bound holds even if that point is not a valid kernel."""
        midpoint, half_width = (low + high) / 2, (high - low) / 2
        linearization = Linearization(self.mdp, self.build_kernel(midpoint), policy)
        gradient = linearization.occupancy_weights @ self._compute_value_features(linearization.values)
        minimum = self._bound_linear_minimum(gradient, low, high, slack=1e-2, max_cuts=3) - gradient @ midpoint
        mass_limits = self._compute_mass_limits(-half_width, half_width)
        axis = int((np.abs(linearization.occupancy_weights)[self.rows] @ np.abs(self.slopes) * half_width).argmax())
        return linearization.compute_lower_bound(lambda weights: np.abs(weights) @ mass_limits, minimum), axis


def _maximize_likelihood(family: AffineKernels, counts: SparseKernel) -> np.ndarray:
    actions, size = family.offset.shape[1], family.slopes.shape[-1]
    observed = (*np.divmod(counts.rows, actions), counts.columns)
    offset, slopes, data_fractions = family.offset[observed], family.slopes[observed], counts.mass / counts.mass.sum()
    if offset.min() <= MIN_LIKELIHOOD:
        raise InputError(
            f"every valid kernel gives probability 0 to {counts.describe_entry(int(offset.argmin()), actions)}"
        )
    # Precondition so that the Hessian of the log-likelihood is near the identity.
    curvatures, eigenvectors = np.linalg.eigh((slopes.T * data_fractions / offset**2) @ slopes)
    scaling = eigenvectors / np.sqrt(np.maximum(curvatures, 1e-6 * curvatures[-1] or 1))

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        likelihoods = np.maximum(offset + slopes @ (scaling @ point), MIN_LIKELIHOOD)
        return -data_fractions @ np.log(likelihoods), -(data_fractions / likelihoods) @ slopes @ scaling

    origin = np.zeros(size)
    point = scaling @ Polytope(family.valid.normals @ scaling, family.valid.limits).minimize_smooth(loss, origin, 1e-14)
    return point * family.valid.compute_feasible_fraction(origin, point)
