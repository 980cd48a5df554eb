"""Read the runs under a directory."""

import json
import logging
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from cppo_torch.common.outcomes import get_outcome_name
from cppo_torch.config.description import flatten_config
from cppo_torch.config.training import RESULT_INDEPENDENT_KEYS
from cppo_torch.errors import InputError
from cppo_torch.storage import json_files
from cppo_torch.storage.metrics import read_metrics
from cppo_torch.storage.run_directory import RunDirectory

EXECUTION_KEYS = ("device", "threads", "precision", "compile")
METHOD_INDEPENDENT_KEYS = (*RESULT_INDEPENDENT_KEYS, *EXECUTION_KEYS, "seed", "eval", "verdict")
logger = logging.getLogger(__name__)


@dataclass
class Run:
    directory: str
    status: str  # finished, failed, unfinished, duplicate or damaged
    error: str = ""
    source: str = ""  # the data's name, as it was loaded
    data_hash: str | None = None  # None if the job failed before it had loaded its data
    row_count: int | None = None
    algo: str = ""
    seed: int | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # those that define a method, by dotted key
    result: dict[str, Any] = field(default_factory=dict)
    evaluations: list[dict[str, Any]] = field(default_factory=list)  # rows of metrics.jsonl
    fit_seconds: float | None = None  # until the dynamics model was ready; None without a model
    has_cached_fit: bool = False
    dataset: str = ""  # the labels that `grouping` assigns
    method: str = ""

    @property
    def is_counted(self) -> bool:
        return self.status not in ("duplicate", "damaged")

    @property
    def score(self) -> float | None:
        return self.result.get("score")

    @property
    def performance(self) -> float | None:
        """The score, or the raw return if the task has no reference returns."""
        return self.result.get("return_mean") if self.score is None else self.score

    @property
    def verdict(self) -> str | None:
        """One of `OUTCOME_NAMES`, or None if the run has no offline verdict."""
        return None if self.result.get("better") is None else get_outcome_name(self.result)

    def select_last_checkpoint(self) -> Run:
        """Return a copy with the score and the return of the last checkpoint, in place of the delivered policy's."""
        if self.result.get("last_return_mean") is None:
            return self
        scores = {"score": self.result.get("last_score"), "return_mean": self.result["last_return_mean"]}
        return replace(self, result=self.result | scores)


def read_runs(root: Path) -> list[Run]:
    """Return every run under `root`. One whose files cannot be read has the status `damaged`."""
    paths = sorted({file.parent for name in ("run.json", "failure.json") for file in root.rglob(name)})
    if not paths:
        raise InputError(f"{root} holds no runs")
    runs = []
    for path in paths:
        name = str(path.relative_to(root))
        try:
            runs.append(read_run(RunDirectory(path), name))
        except (InputError, OSError) as error:
            runs.append(Run(name, "damaged", str(error)))
    return runs


def read_run(directory: RunDirectory, name: str) -> Run:
    result = json_files.read_json(directory.result) if directory.result.exists() else None
    if result is not None and not isinstance(result.get("seconds"), int | float):
        raise InputError(f"{directory.result} is damaged: seconds={result.get('seconds')!r}")
    failure = json_files.read_json(directory.failure) if directory.failure.exists() and not result else {}
    record_path = directory.record if directory.record.exists() else directory.failure
    try:
        record = json_files.read_json(record_path)
        history = record["data"].get("history") or read_history_length(directory)
        run = Run(
            directory=name,
            status="finished" if result else "failed" if failure else "unfinished",
            error=failure.get("error", ""),
            source=str(record["data"]["name"]),
            data_hash=record["data"].get("hash"),
            row_count=record["data"].get("rows"),
            algo=record["algo"]["name"],
            seed=int(record["settings"]["seed"]),
            settings=select_method_settings(record) | {"history": history},
            result=result or {},
        )
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{record_path} is damaged: {error!r}") from None
    if result:
        read_curves(directory.metrics, run)
    return run


def select_method_settings(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings in a `run.json` that distinguish methods, by dotted key."""
    settings = {key: value for key, value in record["settings"].items() if key not in METHOD_INDEPENDENT_KEYS}
    return dict(flatten_config({"algo": record["algo"], **settings}))


def is_generated(source: str) -> bool:
    """Return whether the data named `source` was made in memory, and so may differ between seeds."""
    return source == "arrays" or ", collected with " in source


def read_history_length(directory: RunDirectory) -> int | None:
    """Return the run's `history` from the spec in its policy or its copy of the data, without importing torch."""
    for path in (directory.policy, directory.data):
        try:
            with safe_open(path, "numpy") as file:
                return json.loads(file.metadata()["cppo"])["spec"]["history"]
        except OSError, SafetensorError, KeyError, TypeError, ValueError:
            continue
    return None


def read_curves(path: Path, run: Run) -> None:
    try:
        rows = read_metrics(path)
    except (OSError, ValueError) as error:
        logger.warning("%s cannot be read, so its run is not plotted: %s", path, error)
        return
    run.evaluations = [row for row in rows if "eval/return_mean" in row]
    if model_rows := [row for row in rows if "model/step" in row]:
        run.fit_seconds, run.has_cached_fit = model_rows[-1]["seconds"], "model/loss" not in model_rows[0]
