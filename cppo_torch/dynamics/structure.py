"""Detect the state features that a Gaussian network models poorly: exactly linear ones, and ones that rarely change."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from cppo_torch.replay.offline_buffer import OfflineBuffer

MAX_LINEAR_RESIDUAL = 0.01  # of any row, as a multiple of the target's std
MIN_ROWS_PER_COEFFICIENT = 10  # with fewer rows, least squares can interpolate noise
RIDGE = 1e-9
MAX_JUMP_RATIO = 0.1  # a feature that changes in at most this fraction of the steps is a jump process
CHUNK_SIZE = 65_536


class TargetStructure(NamedTuple):
    """A target is the state change followed by the reward, of size `outcome`."""

    is_linear: Tensor  # [outcome]
    linear_coefficients: Tensor  # [state + action + 1, outcome], the intercept last; 0 where not `is_linear`
    is_jump: Tensor  # [outcome]


def compute_targets(data: OfflineBuffer, indices: Tensor) -> Tensor:
    """Return the state change followed by the reward, [..., outcome], of the rows that `indices` selects."""
    return torch.cat([data.next_state[indices] - data.state[indices], data.reward[indices][..., None]], -1)


def build_design_matrix(state: Tensor, action: Tensor) -> Tensor:
    return pad(torch.cat([state, action], -1), (0, 1), value=1.0)


def detect_structure(data: OfflineBuffer, enabled: bool) -> TargetStructure:
    """Classify each state feature. The reward, and every feature unless `enabled`, is neither linear nor a jump.

    An exogenous feature is linear with zero coefficients: the model holds it constant, and rollouts replay it.
    """
    state_size, input_size = data.state.shape[1], data.state.shape[1] + data.action.shape[1] + 1
    is_state = (torch.arange(state_size + 1, device=data.device) < state_size) & enabled
    is_linear, coefficients = torch.zeros_like(is_state), data.state.new_zeros(input_size, state_size + 1)
    indices = data.has_next_observation.nonzero()[:, 0]
    targets = compute_targets(data, indices)
    if enabled and len(indices) >= MIN_ROWS_PER_COEFFICIENT * input_size:
        coefficients, max_residual = fit_least_squares(data, indices)
        rounding_error = 4 * torch.finfo().eps * pad(data.state.abs().amax(0), (0, 1))
        is_linear = is_state & (max_residual <= MAX_LINEAR_RESIDUAL * targets.std(0) + rounding_error)
    coefficients = coefficients * is_linear
    if data.normalizer.has_exogenous_columns:
        is_exogenous = pad(data.normalizer.is_exogenous, (0, 1))
        is_linear, coefficients = is_linear | is_exogenous, coefficients * ~is_exogenous
    change_count = targets.count_nonzero(0)
    is_jump = is_state & ~is_linear & (change_count > 0) & (change_count <= MAX_JUMP_RATIO * len(indices))
    return TargetStructure(is_linear, coefficients, is_jump)


def fit_least_squares(data: OfflineBuffer, indices: Tensor) -> tuple[Tensor, Tensor]:
    """Regress the targets of the rows `indices`. Return the coefficients, and each target's largest residual."""

    def get_chunk(chunk: Tensor) -> tuple[Tensor, Tensor]:
        inputs = build_design_matrix(data.state[chunk].masked_fill(data.normalizer.is_set_point, 0), data.action[chunk])
        return inputs.double(), compute_targets(data, chunk).double()

    chunks = indices.split(CHUNK_SIZE)
    moments = torch.stack([x.T @ torch.cat([x, y], 1) for x, y in map(get_chunk, chunks)]).sum(0) / len(indices)
    gram, cross = moments.tensor_split([len(moments)], 1)
    coefficients = torch.linalg.solve(gram + RIDGE * torch.eye(len(gram), device=data.device), cross)
    residuals = torch.stack([(y - x @ coefficients).abs().amax(0) for x, y in map(get_chunk, chunks)])
    return coefficients.float(), residuals.amax(0).float()
