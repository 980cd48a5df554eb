"""Rewards, discounts and returns of consecutive transitions."""

import torch
from torch import Tensor


def apply_termination(
    reward: Tensor, halt_probability: Tensor, termination_probability: Tensor, gamma: float, absorbing_value: float
) -> tuple[Tensor, Tensor]:
    """Return `(reward, discount)` such that the Bellman target is `reward + discount * V(next_state)`.

    The next state is the failure state, of value 0, with `halt_probability`. If not, it is the absorbing state, of
    `absorbing_value`, with `termination_probability`. The tensors broadcast.
    """
    discount = gamma * (1 - halt_probability)
    return reward + discount * termination_probability * absorbing_value, discount * (1 - termination_probability)


def get_n_step_indices(
    episode_end: Tensor, start_indices: Tensor, n_step: int, stride: int = 1
) -> tuple[Tensor, Tensor]:
    """Return the indices of `n_step` consecutive steps from each start, and their validity mask, each [n_step, batch].

    Consecutive steps are `stride` rows apart. After a row where `episode_end` is true, its index repeats as invalid.
    """
    indices, valid_mask = [start_indices], [torch.ones_like(start_indices, dtype=torch.bool)]
    for _ in range(n_step - 1):
        valid_mask.append(~episode_end[indices[-1]])
        indices.append(indices[-1] + stride * valid_mask[-1])
    return torch.stack(indices), torch.stack(valid_mask)


def compute_n_step_return(reward: Tensor, discount: Tensor, valid_mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the discounted reward sum and the discount product, each [batch], of inputs of shape [n_step, batch]."""
    cumulative_discount = torch.where(valid_mask, discount, 1.0).cumprod(0)
    return reward[0] + (cumulative_discount[:-1] * reward[1:] * valid_mask[1:]).sum(0), cumulative_discount[-1]


def compute_lambda_returns(reward: Tensor, discount: Tensor, next_value: Tensor, trace: Tensor) -> Tensor:
    """Return `G[t] = reward[t] + discount[t] * lerp(next_value[t], G[t + 1], trace[t])`. Tensors are [steps, batch].

    The last step bootstraps from `next_value` alone.
    """
    offsets, factors = torch.addcmul(reward, discount * (1 - trace), next_value), discount * trace
    returns = [next_value[-1]]
    for offset, factor in zip(offsets.unbind()[::-1], factors.unbind()[::-1], strict=True):
        returns.append(torch.addcmul(offset, factor, returns[-1]))
    return torch.stack(returns[:0:-1])


def compute_returns_to_go(reward: Tensor, discount: Tensor, episode_end: Tensor, bootstrap_value: float) -> Tensor:
    """Return each row's discounted return, with `bootstrap_value` after its episode's end. Tensors are [rows].

    This is a parallel scan: each iteration doubles the number of steps that are summed.
    """
    returns = reward + episode_end * discount * bootstrap_value
    discount = discount * ~episode_end
    offset = 1
    while offset < len(returns) and discount.any():
        returns, discount = returns + discount * returns.roll(-offset), discount * discount.roll(-offset)
        offset *= 2
    return returns
