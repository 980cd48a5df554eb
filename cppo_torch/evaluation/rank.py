"""`rank`: order policies offline under one evaluator, since runs' own verdicts come from different models."""

import logging
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

from cppo_torch.common.progress import create_progress_bar
from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.config.validation import validate_config
from cppo_torch.data.dataset import Dataset
from cppo_torch.errors import InputError
from cppo_torch.evaluation.evaluate import read_data_hash, require_dataset
from cppo_torch.evaluation.offline.evaluator import open_evaluator
from cppo_torch.policies.loader import PolicySource, open_policy
from cppo_torch.storage import json_files, tensor_files
from cppo_torch.storage.datasets import compute_data_hash
from cppo_torch.storage.run_directory import RunDirectory

logger = logging.getLogger(__name__)


def rank(
    policies: PolicySource | Sequence[PolicySource],
    data: Dataset,
    checkpoints: bool = False,
    judge: OfflineEvaluationConfig | dict[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """Return each policy's offline metrics, with its name under `policy`, in order of decreasing pessimistic value.

    A directory expands to every run under it, and with `checkpoints` to their other checkpoints too. Policies with
    the same name get their index as a suffix, such as `#0`.
    """
    config, data = validate_config(OfflineEvaluationConfig, judge or {}, "judge."), require_dataset(data)
    sources = policies if isinstance(policies, Sequence) and not isinstance(policies, str) else [policies]
    sources = [source for policy in sources for source in expand_directory(policy, checkpoints)]
    adapters = [open_policy(source, config.seed) for source in sources]
    if not adapters:
        raise InputError("policies is empty")
    name_counts = Counter(adapter.name for adapter in adapters)
    adapters = [
        replace(adapter, name=f"{adapter.name} #{index}") if name_counts[adapter.name] > 1 else adapter
        for index, adapter in enumerate(adapters)
    ]
    for adapter in adapters:
        adapter.validate_columns(data.spec, data.name)
        adapter.get_actions(data.observations[:2].astype(float), data.spec)
    results, data_hash = [], compute_data_hash(data)
    show_progress = config.progress and len(adapters) > 1
    with (
        open_evaluator(data, config) as evaluator,
        create_progress_bar("rank", "policy", 0, len(adapters), show_progress) as bar,
    ):
        for source, adapter in zip(sources, adapters, strict=True):
            (rollouts,) = evaluator.generate_rollouts([adapter], read_data_hash(source) == data_hash)
            results.append({"policy": adapter.name, **evaluator.compute_verdict(rollouts)})
            bar.update()
    return sorted(results, key=lambda result: -result["pessimistic_value"])


def expand_directory(policy: PolicySource, checkpoints: bool) -> Iterator[PolicySource]:
    if not (isinstance(policy, str | PathLike) and (root := Path(policy).expanduser()).is_dir()):
        yield policy
        return
    directories = {
        file.parent for pattern in ("policy", "checkpoint-*") for file in root.rglob(f"{pattern}.safetensors")
    }
    if not directories:
        raise InputError(f"{policy} holds no policy and no checkpoint")
    for run in map(RunDirectory, sorted(directories)):
        policy_checkpoints = [file for file in run.checkpoints() if "hidden" in tensor_files.load(file)[1]]
        if not (policy_checkpoints or run.policy.exists()):
            logger.warning("%s is skipped: it stopped before policy learning began", run.path)
            continue
        yield run.path
        if checkpoints:
            yield from policy_checkpoints[:-1] if delivers_last_checkpoint(run) else policy_checkpoints


def delivers_last_checkpoint(run: RunDirectory) -> bool:
    result = json_files.read_json(run.result) if run.result.is_file() else {}
    return result.get("selected") in (None, str(result.get("updates")))
