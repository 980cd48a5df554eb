"""Run several jobs in one thread, in turns, and perform their updates in batches.

A job is a generator. It yields a request, and receives the reply on its next turn:

| Request | Reply |
|---|---|
| `DeviceContext` | The `DeferredSignals`. From now on the job has its own RNG state |
| `UpdateRequest` | A function that waits for the updates, writes them to the agent, and returns their metrics |
| `Turn.NEXT` | None, after every other job has had a turn |
| `Turn.LAST` | None, once every other job has yielded this too, or has ended |
"""

from collections import defaultdict
from collections.abc import Callable, Generator, Hashable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from enum import Enum
from functools import partial
from typing import Any

from torch import Tensor

from cppo_torch.agent.updates import BatchedUpdater, UpdateRequest
from cppo_torch.common.signals import defer_signals
from cppo_torch.nn.device import DeviceContext
from cppo_torch.nn.worker_thread import WorkerThread

Turn = Enum("Turn", "NEXT LAST")
type Job[T] = Generator[DeviceContext | UpdateRequest | Turn, Any, T]


@dataclass
class JobState:
    generator: Job[Any]
    request: DeviceContext | UpdateRequest | Turn = Turn.NEXT
    reply: Any = None
    rng_state: dict[str, Tensor] | None = None
    is_finished: bool = False
    result: Any = None


class Scheduler:
    """All jobs must request the same `DeviceContext`."""

    def __init__(self, jobs: Sequence[Job[Any]], resources: ExitStack) -> None:
        self.jobs, self.resources = [JobState(job) for job in jobs], resources
        self.context: DeviceContext | None = None
        self.worker = WorkerThread(enabled=False)
        self.updaters: dict[Hashable, BatchedUpdater] = {}

    def run_jobs(self) -> None:
        while active := [job for job in self.jobs if not job.is_finished]:
            current = [job for job in active if job.request is not Turn.LAST] or active
            for job in current:
                self.advance_job(job)
            batches = defaultdict(list)
            for job in current:
                if isinstance(job.request, UpdateRequest):
                    batches[job.request.get_structure(), job.request.schedule].append(job)
            self.start_updates(batches)

    def advance_job(self, job: JobState) -> None:
        """Run `job` to its next request. An exception ends it, and becomes its result."""
        if self.context and job.rng_state:
            self.context.set_rng_state(job.rng_state)
        reply, job.reply, job.request = job.reply, None, Turn.NEXT
        try:
            job.request = job.generator.send(reply)
            while isinstance(job.request, DeviceContext):
                self.activate_context(job.request)
                job.request = job.generator.send(self.signals)
        except StopIteration as stop:
            job.is_finished, job.result, job.request = True, stop.value, Turn.NEXT
        except Exception as error:
            job.is_finished, job.result, job.request = True, error, Turn.NEXT
        job.rng_state = self.context.get_rng_state() if self.context else None

    def activate_context(self, context: DeviceContext) -> None:
        if self.context is None:
            self.context, self.signals = context, self.resources.enter_context(defer_signals())
            self.resources.enter_context(context.activate())
            self.worker = self.resources.enter_context(WorkerThread(context.uses_worker_thread))

    def start_updates(self, batches: dict[Any, list[JobState]]) -> None:
        """Start each batch's updates. A batch reuses the updater, and so the CUDA graphs, of the last one like it."""
        if not batches:
            return
        previous, self.updaters = self.updaters, {}
        for (structure, _), jobs in batches.items():
            requests = [job.request for job in jobs if isinstance(job.request, UpdateRequest)]
            key = structure, tuple(map(id, jobs))
            updater = previous.get(key) or BatchedUpdater(requests[0].agent, len(jobs), requests[0].context)
            self.updaters[key] = updater
            updater.read_agents(requests)
            future = self.worker.start_task(partial(updater.run_updates, requests))
            for run_index, (job, request) in enumerate(zip(jobs, requests, strict=True)):
                job.reply = partial(finish_updates, future, partial(updater.write_agent, request), run_index)


def finish_updates(
    future: Future[list[dict[str, Tensor]]], write_agent: Callable[[int], None], run_index: int
) -> dict[str, Tensor]:
    metrics = future.result()[run_index]
    write_agent(run_index)
    return metrics


def run_together[T](jobs: Sequence[Job[T]]) -> list[T | Exception]:
    """Return each job's result, or the exception that ended it. An interruption is raised in every job."""
    with ExitStack() as resources:
        scheduler = Scheduler(jobs, resources)
        try:
            scheduler.run_jobs()
        except BaseException as error:
            for job in jobs:
                with suppress(type(error)):
                    job.throw(error)
            raise
    return [job.result for job in scheduler.jobs]


def run_alone[T](job: Job[T]) -> T:
    [result] = run_together([job])
    if isinstance(result, Exception):
        raise result
    return result
