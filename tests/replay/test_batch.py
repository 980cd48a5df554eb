import torch

from cppo_torch.replay.batch import TransitionBatch


def test_pack_round_trips():
    steps = TransitionBatch(torch.randn(4, 3), torch.randn(4, 2), torch.randn(4), torch.randn(4), torch.randn(4, 3))
    torch.testing.assert_close(TransitionBatch.unpack(steps.pack(), 3), steps)
