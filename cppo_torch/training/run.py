"""`train` and `resume`: validate the request, lock the run directory, and run the trainer."""

import logging
from collections.abc import Mapping
from dataclasses import asdict
from os import PathLike
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch

from cppo_torch.algos import Algorithm, find_algorithm
from cppo_torch.common.output_paths import choose_output_path
from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.config.training import TrainConfig
from cppo_torch.config.validation import validate_config, validate_value
from cppo_torch.data.dataset import Dataset
from cppo_torch.dynamics.model import DynamicsModel, load_dynamics
from cppo_torch.dynamics.trainer import check_row_count
from cppo_torch.errors import DivergenceError, InputError
from cppo_torch.loading.pipeline import load_from_config
from cppo_torch.nn.device import DeviceContext, has_bfloat16, resolve_device
from cppo_torch.replay.known_functions import verify_functions
from cppo_torch.reporting.training_curves import plot_training_curves
from cppo_torch.simulation.collection import collect
from cppo_torch.simulation.episodes import can_evaluate
from cppo_torch.storage import json_files, tensor_files
from cppo_torch.storage.datasets import compute_data_hash, serialize_dataset
from cppo_torch.storage.metrics import MetricsWriter
from cppo_torch.storage.run_directory import RunDirectory, format_run_name
from cppo_torch.training.defaults import fill_defaults
from cppo_torch.training.initialization import Initialization
from cppo_torch.training.loggers import RunLoggers, open_loggers
from cppo_torch.training.restoring import restore_dataset
from cppo_torch.training.scheduler import Job, run_alone
from cppo_torch.training.trainer import Trainer

DEMO_TASK, DEMO_ROWS = "Pendulum-v1", 10_000
logger = logging.getLogger(__name__)


def train(
    algorithm: Algorithm, data: Dataset, out: str | PathLike[str] | None = None, **settings: Any
) -> dict[str, Any]:
    """Learn a policy from `data` in the new directory `out`, and return the content of its `result.json`.

    Keywords are the fields of `TrainConfig`; a nested one takes a dict, as in `eval={"episodes": 20}`.
    """
    return run_alone(start_run(algorithm, data, out, settings))


def start_run(
    algorithm: Algorithm, data: Dataset, out: str | PathLike[str] | None, settings: Mapping[str, Any]
) -> Job[dict[str, Any]]:
    record, data, initialization = prepare_run(algorithm, data, settings)
    path = (
        choose_output_path("runs", format_run_name(record), timestamp=True) if out is None else Path(out).expanduser()
    )
    directory = RunDirectory(path)
    directory.require_unused()
    with directory.lock(), open_loggers(directory, record) as loggers:
        directory.require_unused()
        tensor_files.save(directory.data, *serialize_dataset(data))
        initialization.write(directory)
        json_files.write_json(directory.record, record)
        algorithm = validate_config(type(algorithm), algorithm, "algo.")
        return (yield from _finish_run(algorithm, data, record, directory, loggers))


def resume(
    path: str | PathLike[str],
    *,
    steps: int | None = None,
    device: str | None = None,
    data: Any = None,
    reward: Any = None,
    termination_function: Any = None,
) -> dict[str, Any]:
    """Continue the run in `path` from its newest checkpoint, on `device` if that is given, and return its result.

    `steps` raises its total number of updates; without that, a finished run is not modified. A finished run loads its
    data again, from `data` (a `Dataset` or a source) or else from the source that it recorded. A run that was given
    `reward` or `termination_function` needs them again, as keywords or as part of `data`.
    """
    functions = {"reward": reward, "termination_function": termination_function}
    return run_alone(continue_run(path, data, steps, device, functions))


def continue_run(
    path: str | PathLike[str],
    data: Any,
    steps: int | None = None,
    device: str | None = None,
    functions: Mapping[str, Any] | None = None,
) -> Job[dict[str, Any]]:
    directory = RunDirectory(Path(path).expanduser()).require_run()
    steps = None if steps is None else validate_value("steps", steps, int, gt=0)
    if directory.result.exists() and steps in (None, (result := json_files.read_json(directory.result))["updates"]):
        return result | {"out": str(directory.path)}
    with directory.lock():
        record = json_files.read_json(directory.record)
        record["settings"] = change_settings(record["settings"], steps, device)
        dataset, algorithm = restore_dataset(directory, record, data, functions or {}), build_algorithm(record["algo"])
        with open_loggers(directory, record) as loggers:
            if not directory.data.exists():
                tensor_files.save(directory.data, *serialize_dataset(dataset))
            if steps or device:
                json_files.write_json(directory.record, record)
            directory.result.unlink(missing_ok=True)
            return (yield from _finish_run(algorithm, dataset, record, directory, loggers))


def change_settings(stored: Mapping[str, Any], steps: int | None, device: str | None) -> dict[str, Any]:
    """Return the settings of a `run.json` with more `steps`, or on another `device`, with a precision that suits it."""
    settings = validate_config(TrainConfig, stored)
    if steps is not None and steps < settings.total_updates:
        raise InputError(f"steps={steps} is the new total, so it must be at least the run's {settings.total_updates}")
    changes: dict[str, Any] = {} if steps is None else {"steps": steps, "early_stop": False}
    if device is not None:
        resolved = resolve_device(device)
        changes["device"] = str(resolved)
        if str(resolved) != settings.device and not has_bfloat16(resolved):
            changes["precision"] = "float32"
    resolve_device(changes.get("device", settings.device))
    return {**stored, **changes}


def load_source(source: DatasetConfig | Dataset, seed: int) -> Dataset:
    """Load the dataset that a command names. With no data settings, collect random actions on `DEMO_TASK`."""
    if isinstance(source, Dataset):
        return source
    if source.data is not None:
        return load_from_config(source)
    if source not in (DatasetConfig(), DatasetConfig(task=DEMO_TASK)):
        raise InputError("data= is missing; `cppo collect` records a dataset in an environment")
    return collect(DEMO_TASK, DEMO_ROWS, seed=seed)


def build_run_record(algorithm: Algorithm, data: Dataset, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Validate a request, and return its `run.json`. Defaults and `auto` are resolved, so that resuming keeps them."""
    return prepare_run(algorithm, data, keywords)[0]


def prepare_run(
    algorithm: Algorithm, data: Dataset, keywords: Mapping[str, Any]
) -> tuple[dict[str, Any], Dataset, Initialization]:
    """Return the `run.json` of a request, the data to train on, and what the run takes from other runs."""
    if not isinstance(algorithm, Algorithm) or not isinstance(data, Dataset):
        raise InputError("train takes an algorithm and a dataset, as in train(CPPO(), load_dataset(path))")
    paths = {key: str(value) for key, value in keywords.items() if isinstance(value, PathLike)}
    model = keywords.get("dynamics")
    paths |= {"dynamics": model.name} if isinstance(model, DynamicsModel) else {}
    algorithm = validate_config(type(algorithm), algorithm, "algo.")
    settings, initialization = validate_config(TrainConfig, {**keywords, **paths}), Initialization()
    check_row_count(data)
    verify_functions(data)
    if settings.dynamics:
        if not algorithm.uses_model:
            raise InputError(f"dynamics= does not apply to algo={algorithm.name}, which uses no model")
        model = model if isinstance(model, DynamicsModel) else load_dynamics(settings.dynamics)
        data = initialization.add_dynamics(model, data, settings)
    if settings.init_from:
        data = initialization.add_run(settings.init_from, algorithm.name, data, settings)
    fill_defaults(settings, data, algorithm)
    context = DeviceContext.from_config(settings)
    settings.device, settings.compile = str(context.device), context.compiled
    settings.precision = str(context.dtype).removeprefix("torch.")
    record = {
        "id": uuid4().hex[:12],
        "algo": algorithm.to_record(),
        "data": {
            "name": data.name,
            "task": data.spec.task,
            "rows": len(data),
            "hash": compute_data_hash(data),
            "row_counts": {key: int(count) for key, count in data.row_counts.items()},
            "source": data.source,
            "options": dict(data.load_options),
            "functions": data.function_keys,
        },
        "settings": asdict(settings),
        "torch": torch.__version__,
    }
    return record, data, initialization


def build_algorithm(algo_record: Mapping[str, Any]) -> Algorithm:
    """Return the registered algorithm that the `algo` entry of a `run.json` describes."""
    values = dict(algo_record)
    return validate_config(find_algorithm(values.pop("name")), values, "algo.")


def _finish_run(
    algorithm: Algorithm, data: Dataset, record: dict[str, Any], directory: RunDirectory, loggers: RunLoggers
) -> Job[dict[str, Any]]:
    settings, data_hash = validate_config(TrainConfig, record["settings"]), record["data"]["hash"]
    context, row_count = DeviceContext.from_config(settings), f"{len(data):,}"
    logger.info("Training %s on %s rows of %s, in %s", algorithm.name, row_count, data.name, directory.path)
    logger.info("Device: %s", context.describe_device())
    if not can_evaluate(data.spec):
        reason = "no faithful environment exists" if data.spec.task else "no task is named"
        logger.info("There will be no score: %s.", reason)
    signals = yield context
    metrics_writer = MetricsWriter(directory.metrics, loggers.log_row)
    trainer = Trainer(algorithm, data, settings, directory, metrics_writer, signals)
    try:
        result = yield from trainer.run(data_hash)
    except DivergenceError as error:
        directory.record_failure(record, error)
        raise
    result |= {
        "algo": algorithm.name,
        "data": data.name,
        "data_hash": data_hash,
        "seed": settings.seed,
        "task": data.spec.task,
    }
    plot_training_curves(directory.metrics, directory.curves, format_run_name(record))
    json_files.write_json(directory.result, result)
    directory.data.unlink()
    loggers.wandb.update_summary(result)
    return result | {"out": str(directory.path)}
