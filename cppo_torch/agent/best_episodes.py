"""A clone of the dataset's best episodes (Chen et al., 2021), as a candidate for the policy that a run delivers."""

import math

import torch
from torch import Tensor

from cppo_torch.agent.pretraining import CLONING_SETTINGS, clone_behavior
from cppo_torch.config.training import BASE_ROW_COUNT, TrainConfig
from cppo_torch.nn.actors import Actor
from cppo_torch.replay.offline_buffer import OfflineBuffer

MIN_ROW_COUNT = 25_000  # a clone of fewer rows can fail in ways that the model does not predict
MIN_ROW_RATIO = 0.1
REWARD_TOLERANCE = 0.1  # episodes this close to the best are included, since the same controller may have logged them


def compute_mean_rewards(data: OfflineBuffer) -> Tensor:
    """Return the mean reward of each row's episode, [rows].

    An episode that terminates continues with the absorbing reward, up to the length of the longest episode.
    """
    starts = data.episode_starts
    lengths = starts.diff(append=starts.new_tensor([len(data)]))
    padding = (lengths.max() - lengths) * data.terminal[starts + lengths - 1]
    sums = torch.segment_reduce(data.reward.double(), "sum", lengths=lengths)
    return ((sums + data.rewards.sum_absorbing_rewards(padding)) / (lengths + padding)).repeat_interleave(lengths)


def select_best_rows(data: OfflineBuffer) -> Tensor:
    """Return a mask [rows] of the best episodes, which hold at least `MIN_ROW_RATIO` and `MIN_ROW_COUNT` rows."""
    mean_rewards, row_count = compute_mean_rewards(data), max(math.ceil(MIN_ROW_RATIO * len(data)), MIN_ROW_COUNT)
    return mean_rewards >= (1 - REWARD_TOLERANCE) * mean_rewards.topk(row_count, sorted=False).values.min()


def clone_best_episodes(actor: Actor, data: OfflineBuffer, settings: TrainConfig) -> None:
    """Fit `actor` to the rows of `select_best_rows`. `data` must have at least `MIN_ROW_COUNT` rows."""
    row_mask, sac = select_best_rows(data), settings.sac
    steps = min(round(sac.bc_pretrain_steps * math.sqrt(int(row_mask.sum()) / BASE_ROW_COUNT)), settings.total_updates)
    clone_behavior(actor, data, data.sample_masked_indices(row_mask, steps, sac.batch_size), CLONING_SETTINGS["soap"])
