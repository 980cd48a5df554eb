"""A batch of transitions, and its packed form."""

from typing import NamedTuple

import torch
from torch import Tensor


class TransitionBatch(NamedTuple):
    """Transitions of one or several steps. The Bellman target is `reward + discount * V(next_state)`."""

    state: Tensor  # [batch, state]
    action: Tensor  # [batch, action]
    reward: Tensor  # [batch]
    discount: Tensor  # [batch]
    next_state: Tensor  # [batch, state]

    def pack(self) -> Tensor:
        """Return the fields as one tensor, [batch, 2 * state + action + 2]."""
        return torch.cat([self.state, self.action, self.reward[:, None], self.discount[:, None], self.next_state], -1)

    @classmethod
    def unpack(cls, packed: Tensor, state_size: int) -> TransitionBatch:
        """Return views of the fields of `packed`, which may have more leading axes."""
        boundaries = [state_size, -state_size - 2, -state_size - 1, -state_size]
        state, action, reward, discount, next_state = packed.tensor_split(boundaries, -1)
        return cls(state, action, reward[..., 0], discount[..., 0], next_state)
