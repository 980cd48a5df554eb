"""The files of a run's directory, and its lock."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from cppo_torch.common.atomic_write import TEMPORARY_SUFFIX
from cppo_torch.errors import InputError
from cppo_torch.storage import json_files


def format_run_name(record: Mapping[str, Any]) -> str:
    """Return a short name for a run that is a valid directory name, given the content of its `run.json`."""
    data = re.sub(r"[^\w-]+", "-", Path(record["data"]["name"].split(",")[0]).stem)[:60].strip("-")
    return f"{data}-{record['algo']['name']}-seed{record['settings']['seed']}"


@dataclass(frozen=True)
class RunDirectory:
    path: Path

    @property
    def record(self) -> Path:
        """The settings, the algorithm and the data's hash. A directory is a run once this file exists."""
        return self.path / "run.json"

    @property
    def data(self) -> Path:
        """A copy of the data, kept until the run finishes, so that resuming needs no source."""
        return self.path / ".data.safetensors"

    @property
    def metrics(self) -> Path:
        return self.path / "metrics.jsonl"

    @property
    def policy(self) -> Path:
        return self.path / "policy.safetensors"

    @property
    def dynamics(self) -> Path:
        return self.path / "dynamics.safetensors"

    @property
    def initial(self) -> Path:
        """What the run took from another run or model, so that resuming does not need that source."""
        return self.path / "initial.safetensors"

    @property
    def curves(self) -> Path:
        return self.path / "curves.png"

    @property
    def page(self) -> Path:
        return self.path / "verdict.html"

    @property
    def result(self) -> Path:
        return self.path / "result.json"

    @property
    def failure(self) -> Path:
        return self.path / "failure.json"

    def record_failure(self, record: Mapping[str, Any], error: Exception) -> None:
        json_files.write_json(self.failure, {**record, "error": str(error) or type(error).__name__})

    def checkpoints(self) -> list[Path]:
        """Return the checkpoint paths, oldest first."""
        return sorted(self.path.glob("checkpoint-*.safetensors"))

    def require_run(self) -> RunDirectory:
        if not self.record.is_file():
            raise InputError(f"{self.path} is not a run directory: it has no {self.record.name}")
        return self

    def require_unused(self) -> None:
        run_files = [self.record, self.metrics, self.policy, self.curves, self.result, *self.checkpoints()]
        run_files += [self.dynamics, self.initial, self.page]
        if existing := next(filter(Path.exists, run_files), None):
            advice = f", or continue it with `cppo resume {self.path}`" if self.record.exists() else ""
            raise InputError(f"{self.path} already holds {existing.name}; choose another out={advice}")

    def is_locked(self) -> bool:
        """Return whether a process is writing to this directory."""
        try:
            with FileLock(self.path / ".lock", blocking=False):
                return False
        except Timeout:
            return True

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Hold the directory's exclusive lock, and delete temporary files that a killed process left."""
        self.path.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout:
            raise InputError(f"{self.path} is in use by another process") from None
        try:
            for temporary_path in self.path.glob(f".*{TEMPORARY_SUFFIX}"):
                temporary_path.unlink()
            yield
        finally:
            lock.release()

    def get_checkpoint_path(self, updates: int) -> Path:
        return self.path / f"checkpoint-{updates:010d}.safetensors"
