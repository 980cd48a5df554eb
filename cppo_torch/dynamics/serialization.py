"""The content of a `dynamics.safetensors` file: a fitted model, with all that using it without its data needs."""

import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from cppo_torch.data.dataset import Dataset
from cppo_torch.dynamics.coverage import compute_novelty_threshold
from cppo_torch.dynamics.structure import TargetStructure
from cppo_torch.dynamics.trainer import MAX_NOVELTY_ROWS, DynamicsTrainer
from cppo_torch.nn.normalization import RewardNormalizer
from cppo_torch.replay.known_functions import ObservationDecoder
from cppo_torch.storage.datasets import serialize_spec
from cppo_torch.storage.tensor_files import select_prefix


def serialize_fit(fit: DynamicsTrainer, data: Dataset, data_hash: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    """Return the CPU tensors and the header of the finished `fit` to `data`."""
    dynamics, decoder = fit.get_final_model(), ObservationDecoder.from_dataset(data)
    novelty = dynamics.compute_novelty(fit.data, math.ceil(len(data) / MAX_NOVELTY_ROWS))
    tensors = {
        **dynamics.state_dict(prefix="dynamics."),
        **fit.data.normalizer.state_dict(prefix="normalizer."),
        **{f"structure.{name}": getattr(dynamics, name) for name in TargetStructure._fields},
        "holdout_parameters": fit.weight_snapshots[0],
        "holdout_mask": fit.holdout_mask,
        "error": fit.holdout_mse,
        "novelty_threshold": compute_novelty_threshold(novelty),
        "action_min": torch.tensor(data.actions.min(0)),
        "action_max": torch.tensor(data.actions.max(0)),
        "first_row": torch.tensor(data.observations[0].tolist(), dtype=torch.float64),
        "centers": torch.tensor(decoder.centers),
        "is_whole": torch.tensor(decoder.is_whole),
    }
    header = {
        "spec": serialize_spec(data.spec),
        "model": asdict(fit.settings),
        "reward_scale": asdict(fit.data.rewards),
        "learns_termination": dynamics.learns_termination,
        "data_hash": data_hash,
    }
    return {name: tensor.detach().cpu().clone() for name, tensor in tensors.items()}, header


@torch.no_grad()
def restore_fit(fit: DynamicsTrainer, tensors: Mapping[str, Tensor], header: Mapping[str, Any], data_hash: str) -> None:
    """Finish `fit` with a stored model. `fit` must have been built with its normalizer and its structure."""
    dynamics = fit.dynamics
    dynamics.load_state_dict(select_prefix(tensors, "dynamics"))
    scale, offset = fit.data.rewards.get_conversion(RewardNormalizer(**header["reward_scale"]))
    dynamics.target_std[-1] *= scale
    dynamics.target_mean[-1] = dynamics.target_mean[-1] * scale + offset
    for bound in (dynamics.outcome_min, dynamics.outcome_max):
        bound[-1] = (bound[-1] * scale + offset).clamp(min=0)
    fit.step_count.fill_(fit.total_steps)
    fit.holdout_mse.copy_(tensors["error"])
    fit.weight_snapshots[1] = dynamics.net.flat_parameters
    if header["data_hash"] == data_hash:  # other data has no rows that are known to be held out
        fit.weight_snapshots[0].copy_(tensors["holdout_parameters"])
        fit.holdout_mask.copy_(tensors["holdout_mask"])
