"""`evaluate`: any policy's returns in an environment, its verdict on a dataset, or both."""

from collections.abc import Collection
from dataclasses import is_dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

from cppo_torch.common.atomic_write import require_new_path
from cppo_torch.config.evaluation import OfflineEvaluationConfig
from cppo_torch.config.training import TrainConfig
from cppo_torch.config.validation import validate_config, validate_value
from cppo_torch.data.dataset import Dataset
from cppo_torch.dynamics.defaults import resolve_model_settings
from cppo_torch.errors import InputError
from cppo_torch.evaluation.offline.evaluator import open_evaluator
from cppo_torch.evaluation.offline.page import write_page
from cppo_torch.policies.loader import PolicySource, open_policy
from cppo_torch.simulation.episodes import (
    NO_SCORE,
    EpisodeRewards,
    can_evaluate,
    collect_episode_rewards,
    summarize_episodes,
)
from cppo_torch.simulation.stepping import get_input_spec
from cppo_torch.storage import json_files
from cppo_torch.storage.datasets import compute_data_hash
from cppo_torch.storage.run_directory import RunDirectory
from cppo_torch.tasks import find_task

RESULT_FILE, PAGE_FILE, RADIUS_FILE, TRAJECTORIES_FILE, VIDEO_FILE = (
    "evaluation.json",
    "verdict.html",
    "radius.png",
    "trajectories.png",
    "video.gif",
)
VERDICT_KEYS = ("rollouts", "clone_steps", "threads", "precision", "compile")


def evaluate(
    policy: PolicySource,
    episodes: int = 10,
    seed: int = 0,
    task: str | None = None,
    *,
    data: Dataset | None = None,
    out: str | PathLike[str] | None = None,
    video: bool = True,
    judge: OfflineEvaluationConfig | dict[str, Any] | None = None,
) -> dict[str, Any]:
    """Evaluate `policy` in the environment of `task`, offline on `data`, or both, and return the metrics.

    `policy` is a run directory, a checkpoint, an ONNX or DOPE file, or a function of a batch of observations.
    `task` defaults to that of `data` or of the policy. `judge` holds the `judge.*` settings. If `out` is given, the
    metrics, a page, the plots and a video are written in that directory.
    """
    config = validate_config(OfflineEvaluationConfig, judge or {}, "judge.")
    episodes = validate_value("episodes", episodes, int, ge=1 if data is None else 0)
    seed = validate_value("seed", seed, int, ge=0)
    directory = None if out is None else require_output_directory(out)
    adapter = open_policy(policy, seed)
    if data is not None:
        adapter.validate_columns(require_dataset(data).spec, data.name)
    source_spec = adapter.spec if data is None else data.spec
    task = task or (source_spec.task if source_spec and (data is None or can_evaluate(source_spec)) else None)
    if task is None and data is None:
        raise InputError(f"{adapter.name} declares no task; pass task= for an environment, or data= for a dataset")
    result: dict[str, Any] = dict(NO_SCORE)
    rewards: list[EpisodeRewards] = []
    if task and episodes:
        spec = get_input_spec(find_task(task), adapter, source_spec.history if source_spec else 1)
        rewards = collect_episode_rewards(adapter, spec, task, episodes, seed)
        result = summarize_episodes(rewards, task)
    if data is not None:
        config = replace(config, model=resolve_model_settings(config.model, data.spec))
        config = inherit_run_settings(config, vars(judge) if is_dataclass(judge) else judge or {}, policy)
        result |= evaluate_offline(policy, data, config, rewards, directory)
    if directory is None:
        return result
    json_files.write_json(directory / RESULT_FILE, result)
    if task and rewards and video:
        from cppo_torch.simulation.video import record_video

        record_video(adapter, spec, task, seed, directory / VIDEO_FILE)
    return result | {"out": str(directory)}


def evaluate_offline(
    policy: PolicySource,
    data: Dataset,
    config: OfflineEvaluationConfig,
    rewards: list[EpisodeRewards],
    directory: Path | None,
) -> dict[str, Any]:
    """Return the offline metrics, and the discounted value of the environment's episodes with `rewards`."""
    adapter = open_policy(policy, config.seed)
    adapter.get_actions(data.observations[:2].astype(float), data.spec)  # an invalid policy fails before the model fit
    with open_evaluator(data, config) as evaluator:
        (rollouts,) = evaluator.generate_rollouts([adapter], read_data_hash(policy) == compute_data_hash(data))
        values = [
            evaluator.return_definition.compute_episode_return(episode, episode.terminated) for episode in rewards
        ]
        result = evaluator.compute_verdict(rollouts) | {
            "fqe_value": evaluator.compute_fqe_value(adapter),
            "simulated_value": sum(values) / len(values) if values else None,
            "gamma": evaluator.return_definition.gamma,
            "model_error": float(evaluator.fit.holdout_mse),
        }
        if directory is not None:
            from cppo_torch.evaluation.offline.plots import plot_trajectories, plot_value_by_radius

            write_page(directory / PAGE_FILE, evaluator, rollouts, result, adapter.name, data.name)
            plot_value_by_radius(evaluator, rollouts, adapter.name, directory / RADIUS_FILE)
            plot_trajectories(evaluator, rollouts, adapter.name, directory / TRAJECTORIES_FILE)
    return result


def require_dataset(data: Any) -> Dataset:
    if not isinstance(data, Dataset):
        raise InputError(f"data must be a Dataset, as from load_dataset(path), not {type(data).__name__}")
    return data


def require_output_directory(out: str | PathLike[str]) -> Path:
    directory = Path(out).expanduser()
    for name in (RESULT_FILE, PAGE_FILE, RADIUS_FILE, TRAJECTORIES_FILE, VIDEO_FILE):
        require_new_path(directory / name)
    return directory


def read_run_record(policy: PolicySource) -> dict[str, Any] | None:
    """Return the record of the run that `policy` belongs to, if it is a run directory or a checkpoint."""
    if callable(policy):
        return None
    path = Path(policy).expanduser()
    record = RunDirectory(path.parent if path.suffix == ".safetensors" else path).record
    return json_files.read_json(record) if record.is_file() else None


def read_data_hash(policy: PolicySource) -> str | None:
    """Return the hash of the data that `policy` was trained on, if it belongs to a run."""
    record = read_run_record(policy)
    return record["data"]["hash"] if record else None


def inherit_run_settings(
    config: OfflineEvaluationConfig, given_keys: Collection[str], policy: PolicySource
) -> OfflineEvaluationConfig:
    """Default `gamma` to that of the run of `policy`.

    If `config` has the run's seed and model, also take each of `VERDICT_KEYS` that is not in `given_keys` from the
    run, so that its verdict is repeated.
    """
    if (record := read_run_record(policy)) is None:
        return config
    run_config = OfflineEvaluationConfig.from_train_config(validate_config(TrainConfig, record["settings"]))
    if config.seed == run_config.seed and replace(config.model, cache=run_config.model.cache) == run_config.model:
        config = replace(config, **{key: getattr(run_config, key) for key in VERDICT_KEYS if key not in given_keys})
    return replace(config, gamma=config.gamma or run_config.gamma)
