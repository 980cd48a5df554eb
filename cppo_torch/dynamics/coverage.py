"""Coverage: whether the dataset supports the model's prediction for a step."""

import math

from torch import Tensor

from cppo_torch.nn.normalization import Normalizer

COVERAGE_QUANTILE = 0.99


def compute_novelty_threshold(dataset_novelty: Tensor) -> Tensor:
    return dataset_novelty.kthvalue(math.ceil(COVERAGE_QUANTILE * len(dataset_novelty))).values


def is_covered(normalizer: Normalizer, observations: Tensor, novelty: Tensor, novelty_threshold: Tensor) -> Tensor:
    """Return whether each step's novelty is within the threshold, and an export would not flag it as `unfamiliar`.

    The second test needs no model, so it detects the extrapolation errors that all members share.
    """
    return (novelty <= novelty_threshold) & ~normalizer.is_out_of_range(observations)
