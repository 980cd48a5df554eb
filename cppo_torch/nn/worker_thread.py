"""A second thread for torch operations. Its work must draw no random numbers, so results do not depend on timing."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

import joblib
import psutil
import torch

MEASUREMENT_SECONDS = 1.0
MIN_FREE_CORES = 1.6


class LoadMonitor:
    """Measures how many cores this process could have used lately: its own CPU time, plus the idle time."""

    def __init__(self) -> None:
        self.core_count = joblib.cpu_count()  # within the affinity and the container's quota
        self.free_cores, self.last_sample = float(self.core_count), self.take_sample()

    def take_sample(self) -> tuple[float, float]:
        return time.monotonic(), time.process_time() + psutil.cpu_times().idle

    def has_second_core(self) -> bool:
        if time.monotonic() - self.last_sample[0] >= MEASUREMENT_SECONDS:
            (start, free_before), self.last_sample = self.last_sample, self.take_sample()
            self.free_cores = (self.last_sample[1] - free_before) / (self.last_sample[0] - start)
        return min(self.free_cores, self.core_count) >= MIN_FREE_CORES


LOAD_MONITOR = LoadMonitor()


class WorkerThread(ThreadPoolExecutor):
    """Runs a task in its thread if it is `enabled` and a core is free, and otherwise at once in the calling thread."""

    def __init__(self, enabled: bool = True) -> None:
        super().__init__(1, initializer=torch.set_num_threads, initargs=(torch.get_num_threads(),))
        self.enabled = enabled

    def start_task[T](self, function: Callable[[], T]) -> Future[T]:
        if self.enabled and LOAD_MONITOR.has_second_core():
            return self.submit(function)
        future: Future[T] = Future()
        future.set_result(function())
        return future

    def map_halves[T, R](self, function: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Return `function` of each item. The worker takes the first half of `items`, and the caller the rest."""
        middle = len(items) // 2
        first_half = self.start_task(lambda: list(map(function, items[:middle])))
        second_half = list(map(function, items[middle:]))
        return first_half.result() + second_half
