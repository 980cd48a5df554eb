"""Shift delayed rewards."""

import numpy as np

from cppo_torch.errors import InputError
from cppo_torch.loading.raw_dataset import RawDataset


def shift_rewards(raw: RawDataset) -> None:
    """Apply `reward_delay=1`: move each reward, and each terminal flag, to the previous row of its episode."""
    assert raw.rewards is not None
    is_last = raw.episode_end
    raw.rewards = np.where(is_last, 0, np.roll(raw.rewards, -1))
    raw.terminals = np.roll(raw.terminals, -1) & ~is_last
    raw.truncations |= is_last
    if raw.next_observations is not None:  # otherwise the last rows are dropped later, having served as successors
        if is_last.all():
            raise InputError(f"{raw.name}: reward_delay=1 needs episodes of at least two rows")
        raw.truncations[:-1] |= is_last[1:]
        raw.drop_rows(no_reward=is_last)
