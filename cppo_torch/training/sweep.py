"""One job of a sweep. Running the sweep again finds the job's directory, and resumes or skips it."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

from cppo_torch.agent.rollouts import DEFAULT_JITTER
from cppo_torch.algos import CPPO, Algorithm
from cppo_torch.config.dataset import DatasetConfig
from cppo_torch.config.training import BASE_ACTOR_LR, BASE_INTERVAL, RESULT_INDEPENDENT_KEYS, TrainConfig
from cppo_torch.config.validation import validate_config
from cppo_torch.data.dataset import Dataset
from cppo_torch.dynamics.defaults import compute_dimension_ratio
from cppo_torch.dynamics.trainer import WARM_START_RATIO
from cppo_torch.errors import InputError
from cppo_torch.storage import json_files, tensor_files
from cppo_torch.storage.datasets import compute_data_hash
from cppo_torch.storage.migrations import FORMAT, FORMER_BASE_STEPS, apply_former_defaults
from cppo_torch.storage.run_directory import RunDirectory, format_run_name
from cppo_torch.training.defaults import WARM_START_INTERVAL, compute_sac_update_count, scale_update_count
from cppo_torch.training.job_config import record_job_config
from cppo_torch.training.run import build_algorithm, build_run_record, continue_run, load_source, start_run
from cppo_torch.training.scheduler import Job, run_alone

logger = logging.getLogger(__name__)


class SweepJob(NamedTuple):
    algorithm: Algorithm
    source: DatasetConfig | Dataset
    settings: TrainConfig
    parent: Path  # of the job's directory
    job_config: str | None = None  # the content of a new run's `config.yaml`


def run_job(job: SweepJob) -> dict[str, Any]:
    return run_alone(start_job(job))


def start_job(job: SweepJob) -> Job[dict[str, Any]]:
    """Train, resume or skip `job`. An exception is recorded in its directory, and raised."""
    algorithm, source, settings, parent, job_config = job
    if isinstance(source, Dataset):
        data_name, history, source_identity = source.name, source.spec.history, {"hash": compute_data_hash(source)}
    else:
        data_name, history, source_identity = str(source.data or "demo"), source.history, asdict(source)
    request = {"algo": algorithm.to_record(), "data": {"name": data_name}, "settings": select_result_settings(settings)}
    run_name = format_run_name(request)
    digest = tensor_files.compute_digest({}, {**request, "source": source_identity})[:8]
    directory = RunDirectory(parent / f"{run_name}-{digest}")
    try:
        data = load_source(source, settings.seed)
        directory.failure.unlink(missing_ok=True)
        record = build_run_record(algorithm, data, vars(settings))
        if not directory.record.exists():
            records = build_equivalent_records(job, record, data)
            directory = find_equivalent_run(parent, run_name, records) or directory
            directory.failure.unlink(missing_ok=True)
        if not directory.record.exists():
            with record_job_config(directory, job_config):
                return (yield from start_run(algorithm, data, directory.path, vars(settings)))
        if json_files.read_json(directory.record)["data"]["hash"] != record["data"]["hash"]:
            raise InputError(f"{data.name} has changed since {directory.path} began; choose another hydra.sweep.dir")
        return (yield from continue_run(directory.path, data))
    except Exception as error:
        logger.error("%s failed: %s", directory.path.name, error)
        directory.record_failure(request | {"data": request["data"] | {"history": history}}, error)
        raise


def select_result_settings(settings: TrainConfig) -> dict[str, Any]:
    return {key: value for key, value in asdict(settings).items() if key not in RESULT_INDEPENDENT_KEYS}


def is_default(dotted_key: str, algorithm: Algorithm, settings: TrainConfig) -> bool:
    get_value = attrgetter(dotted_key)
    requested = SimpleNamespace(algo=algorithm, **vars(settings))
    return get_value(requested) == get_value(SimpleNamespace(algo=CPPO(), **vars(TrainConfig())))


def get_run_identity(record: Mapping[str, Any]) -> tuple[Any, ...]:
    """Return the parts of a `run.json` that determine its result. A setting that it lacks takes its default."""
    settings = select_result_settings(validate_config(TrainConfig, record["settings"]))
    return build_algorithm(record["algo"]), settings, record["data"]["name"], record["data"]["hash"]


def build_equivalent_records(job: SweepJob, record: dict[str, Any], data: Dataset) -> dict[int, dict[str, Any]]:
    """Return, for each format, the `run.json` that the request of `job` had under the defaults of that time."""
    has_default = partial(is_default, algorithm=job.algorithm, settings=job.settings)
    interval, lr_ratio = (WARM_START_INTERVAL, WARM_START_RATIO) if job.settings.init_from else (BASE_INTERVAL, 1)
    rates = {"rollout.interval": interval, "sac.actor_lr": BASE_ACTOR_LR * lr_ratio}
    format_4_steps = scale_update_count(FORMER_BASE_STEPS * compute_dimension_ratio(data.spec), job.settings, data)
    sac_defaults = rates | {"steps": compute_sac_update_count(job.settings, data)}
    resolved = record["settings"]
    derived = {
        4: rates | {"steps": format_4_steps},
        5: sac_defaults,
        6: sac_defaults,
        7: {"steps": resolved["steps"], "rollout.jitter": resolved["rollout"]["jitter"] and DEFAULT_JITTER},
    }
    return {FORMAT: record} | {
        number: apply_former_defaults(record, number, has_default, derived.get(number, rates))
        for number in range(1, FORMAT)
    }


def find_equivalent_run(parent: Path, run_name: str, records: Mapping[int, Mapping[str, Any]]) -> RunDirectory | None:
    """Return a run in `parent` that no process is writing to, and that matches its format's or the current record.

    The digest in a directory's name covers the names of all settings, so it differs between releases.
    """
    identities = {number: get_run_identity(record) for number, record in records.items()}
    for path in sorted(parent.glob(f"{run_name}-*/run.json")):
        try:
            stored = get_run_identity(json_files.read_json(path))
        except InputError:  # a damaged file, or one of a later release
            continue
        is_equivalent = stored in (identities[FORMAT], identities[json.loads(path.read_bytes())["format"]])
        if is_equivalent and not (directory := RunDirectory(path.parent)).is_locked():
            return directory
    return None
