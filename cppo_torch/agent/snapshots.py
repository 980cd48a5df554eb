"""Copies of the policy's weights from earlier in a run, among which the verdict may select."""

import torch
from torch import Tensor, nn

SNAPSHOT_COUNT = 2  # at a third and at two thirds of the run


class ActorSnapshots(nn.Module):
    """If it is not `enabled`, it stores nothing, and adds nothing to a checkpoint."""

    weights: Tensor  # [snapshots, parameters]
    update_counts: Tensor  # [snapshots]; 0 until the snapshot is taken

    def __init__(self, parameter_count: int, enabled: bool) -> None:
        super().__init__()
        self.enabled = enabled
        self.register_buffer("weights", torch.zeros(SNAPSHOT_COUNT, parameter_count), persistent=enabled)
        self.register_buffer("update_counts", torch.zeros(SNAPSHOT_COUNT, dtype=torch.int64), persistent=enabled)

    def store_if_due(self, weights: Tensor, updates: range, total_updates: int) -> None:
        """Store `weights` if `updates`, which have just run, complete another fraction of `total_updates`."""
        before, after = (count * (SNAPSHOT_COUNT + 1) // total_updates for count in (updates.start, updates.stop))
        if self.enabled and before < after <= SNAPSHOT_COUNT:
            self.weights[after - 1], self.update_counts[after - 1] = weights.detach(), updates.stop

    def get_weights_by_update_count(self) -> dict[int, Tensor]:
        pairs = zip(self.update_counts.tolist(), self.weights, strict=True)
        return {
            update_count: weights for update_count, weights in sorted(pairs, key=lambda pair: pair[0]) if update_count
        }
