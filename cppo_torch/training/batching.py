"""Divide a sweep's jobs into batches that fit in memory, and run those on all cores or GPUs."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import batched
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import psutil
import torch

from cppo_torch.algos import ALGORITHMS, Algorithm
from cppo_torch.common.progress import create_progress_bar
from cppo_torch.config.training import TrainConfig
from cppo_torch.config.validation import validate_config, validate_value
from cppo_torch.data.dataset import Dataset
from cppo_torch.dynamics.defaults import HIDDEN_SIZE
from cppo_torch.errors import InputError
from cppo_torch.nn.device import DeviceContext
from cppo_torch.training.defaults import BASE_ROLLOUT_COUNT
from cppo_torch.training.run import load_source
from cppo_torch.training.scheduler import run_together
from cppo_torch.training.sweep import SweepJob, start_job

MAX_BATCH_SIZES = {"cpu": 4, "cuda": 64}  # more runs would exceed a core's cache
MEMORY_FRACTION = 0.6
BASE_BYTES, DATA_COPIES = 100e6, 8  # of a run: its temporaries, and the copies of its data at the peak

type Outcome = dict[str, Any] | Exception


class DataShape(NamedTuple):
    row_count: int
    observation_size: int
    action_size: int


def train_batch(
    jobs: Iterable[tuple[Algorithm, Dataset, Mapping[str, Any]]],
    out: str | PathLike[str],
    *,
    workers: int | None = None,
    batch_size: int | None = None,
    return_exceptions: bool = False,
) -> list[Outcome]:
    """Train each `(algorithm, data, settings)` in its own subdirectory of `out`, and return the results in order.

    `settings` holds keywords of `train`. Calling this again resumes or skips each job. A job's exception is raised once
    all the others have ended, or takes the place of its result if `return_exceptions` is set.
    """
    sweep_jobs = []
    for index, job in enumerate(jobs):
        match job:
            case (Algorithm() as algorithm, Dataset() as data, Mapping() as settings):
                algorithm = validate_config(type(algorithm), algorithm, "algo.")
                sweep_jobs.append(
                    SweepJob(algorithm, data, validate_config(TrainConfig, settings), Path(out).expanduser())
                )
            case _:
                raise InputError(f"jobs[{index}] must be (algorithm, data, settings), as in (CPPO(), data, {{}})")
    outcomes = run_batched(sweep_jobs, workers, batch_size)
    if not return_exceptions and (error := next((item for item in outcomes if isinstance(item, Exception)), None)):
        raise error
    return outcomes


def run_batched(jobs: Sequence[SweepJob], workers: int | None, batch_size: int | None) -> list[Outcome]:
    """Return each job's result or exception. `workers` is the number of processes, and `batch_size` a maximum."""
    for name, value in {"workers": workers, "batch_size": batch_size}.items():
        validate_value(name, value, int | None, gt=0)
    groups: dict[DeviceContext, dict[int, SweepJob]] = defaultdict(dict)
    for index, job in enumerate(jobs):
        groups[DeviceContext.from_config(job.settings)][index] = job
    outcomes: dict[int, Outcome] = {}
    with create_progress_bar("sweep", "job", 0, len(jobs), any(job.settings.progress for job in jobs)) as bar:
        for context, group in groups.items():
            worker_count = min(workers or count_workers(context), len(group))
            batches = plan_batches(group, worker_count, batch_size or MAX_BATCH_SIZES[context.device.type], context)
            # A worker keeps one GPU, so it gets its batches in advance. A core takes the next batch when it is free.
            task_count = worker_count if context.device.type == "cuda" else len(batches)
            tasks = (
                joblib.delayed(run_batches)(batches[index::task_count], context, index, Path.cwd())
                for index in range(task_count)
            )
            for finished in joblib.Parallel(worker_count, return_as="generator_unordered", max_nbytes=None)(tasks):
                outcomes |= finished
                bar.update(len(finished))
    return [outcomes[index] for index in range(len(jobs))]


def count_workers(context: DeviceContext) -> int:
    if context.device.type == "cuda":
        return torch.cuda.device_count() if context.device.index is None else 1
    return max(joblib.cpu_count() // context.threads, 1)


def plan_batches(
    jobs: Mapping[int, SweepJob], worker_count: int, max_size: int, context: DeviceContext
) -> list[dict[int, SweepJob]]:
    """Return batches of about equal size, in which jobs with equal network shapes are adjacent."""
    shapes_by_source: dict[Any, DataShape] = {}
    shapes = {}
    for index, job in jobs.items():
        key = id(job.source) if isinstance(job.source, Dataset) else repr(job.source)
        shapes[index] = shapes_by_source[key] = shapes_by_source.get(key) or measure_data(job)
    budget = MEMORY_FRACTION * psutil.virtual_memory().available / worker_count
    if context.device.type == "cuda":
        workers_per_gpu = math.ceil(worker_count / count_workers(context))
        budget = min(budget, MEMORY_FRACTION * torch.cuda.mem_get_info(context.device)[0] / workers_per_gpu)
    run_bytes = max(estimate_run_bytes(shapes[index], job.settings) for index, job in jobs.items())
    max_size = max(min(max_size, int(budget / run_bytes)), 1)
    batch_count = worker_count * math.ceil(len(jobs) / max_size / worker_count)

    def get_sort_key(index: int) -> tuple[Any, ...]:
        sac, (row_count, *sizes) = jobs[index].settings.sac, shapes[index]
        return sizes, sac.hidden_size or 0, sac.num_layers, sac.critic_count, jobs[index].algorithm.name, row_count

    groups = batched(sorted(jobs, key=get_sort_key), math.ceil(len(jobs) / batch_count), strict=False)
    return [{index: jobs[index] for index in indices} for indices in groups]


def measure_data(job: SweepJob) -> DataShape:
    with suppress(InputError, OSError):  # the job reports the error when it starts
        data = load_source(job.source, job.settings.seed)
        return DataShape(len(data), data.observations.shape[1], data.actions.shape[1])
    return DataShape(0, 0, 0)


def estimate_run_bytes(shape: DataShape, settings: TrainConfig) -> float:
    rollout, model, row_size = settings.rollout, settings.model, 2 * shape.observation_size + shape.action_size + 2
    model_rows = (rollout.retained_batches + 3) * rollout.length * (rollout.batch_size or BASE_ROLLOUT_COUNT)
    batch_rows = 3 * rollout.update_interval * settings.sac.batch_size
    parameter_count = model.ensemble_size * (model.num_layers * (model.hidden_size or HIDDEN_SIZE) ** 2 + row_size**2)
    return BASE_BYTES + 4 * (row_size * (DATA_COPIES * shape.row_count + model_rows + batch_rows) + 8 * parameter_count)


def run_batches(
    batches: Sequence[Mapping[int, SweepJob]], context: DeviceContext, task_index: int, working_directory: Path
) -> dict[int, Outcome]:
    """Run `batches` one after another, in a worker process."""
    os.chdir(working_directory)  # joblib reuses its workers, and the caller's may have changed since they began
    if context.device == torch.device("cuda"):
        torch.cuda.set_device(task_index % torch.cuda.device_count())
    outcomes: dict[int, Outcome] = {}
    for batch in batches:
        for job in batch.values():
            ALGORITHMS[job.algorithm.name] = type(job.algorithm)  # a class in `__main__` is unpickled, not defined
        quiet_jobs = [job._replace(settings=replace(job.settings, progress=False)) for job in batch.values()]
        outcomes |= zip(batch, run_together(list(map(start_job, quiet_jobs))), strict=True)
    return outcomes
