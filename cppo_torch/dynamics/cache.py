"""Run a dynamics fit to completion, with an on-disk cache of finished fits."""

import logging
import os
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

import torch

from cppo_torch.common.progress import create_progress_bar
from cppo_torch.dynamics.trainer import DynamicsTrainer
from cppo_torch.errors import InputError
from cppo_torch.storage import tensor_files

CACHE_VERSION = 8  # increase it when equal settings give a different fit, or the state dict's keys change
logger = logging.getLogger(__name__)


def finish_fit(fit: DynamicsTrainer, data_hash: str, progress: bool) -> Iterator[dict[str, float]]:
    """Load the finished fit from the cache, or train to the end. Yield the metrics of each group of steps."""
    path = get_cache_path(fit, data_hash)
    if fit.settings.cache and _load_fit(fit, path):
        yield {"held_out_error": float(fit.holdout_mse)}
        return
    with create_progress_bar("model", "step", int(fit.step_count), fit.total_steps, progress) as progress_bar:
        while (start := int(fit.step_count)) < fit.total_steps:
            metrics = fit.run_steps()
            progress_bar.set_postfix(loss=metrics["loss"], refresh=False)
            progress_bar.update(int(fit.step_count) - start)
            yield metrics
    if fit.settings.cache:
        _save_fit(fit, path)


def get_cache_directory() -> Path:
    base = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("CPPO_CACHE") or base / "cppo-torch")


def get_cache_path(fit: DynamicsTrainer, data_hash: str) -> Path:
    """The key covers every input of the fit, so a cached run is bit-identical to an uncached one."""
    key = asdict(fit.settings) | {
        "steps": fit.total_steps,
        "version": CACHE_VERSION,
        "data": data_hash,
        "seed": fit.seed,
        "torch": torch.__version__,
        "context": [str(fit.context.device), str(fit.context.dtype), fit.context.compiled, fit.context.threads],
    }
    if fit.data.termination_function is not None:  # it can change the reward scale without changing the data
        key["reward_scale"] = asdict(fit.data.rewards)
    return get_cache_directory() / "dynamics" / f"{tensor_files.compute_digest({}, key)[:32]}.safetensors"


def _load_fit(fit: DynamicsTrainer, path: Path) -> bool:
    """Return whether `path` was loaded. A missing, damaged or incompatible file leaves `fit` unchanged."""
    try:
        tensors, _ = tensor_files.load(path)
    except InputError, OSError:
        return False
    stored, expected = ({key: value.shape for key, value in state.items()} for state in (tensors, fit.state_dict()))
    if stored == expected:
        fit.load_state_dict(tensors)
    return stored == expected


def _save_fit(fit: DynamicsTrainer, path: Path) -> None:
    try:
        tensor_files.save(path, fit.state_dict(), {})
    except OSError as error:
        logger.warning("The fitted model was not cached: %s", error)
