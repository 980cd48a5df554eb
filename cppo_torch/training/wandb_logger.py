"""Optional logging to Weights & Biases."""

import logging
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cppo_torch.config.description import flatten_config
from cppo_torch.config.training import WandbConfig
from cppo_torch.errors import InputError
from cppo_torch.loading.stored_options import list_all_options
from cppo_torch.reporting.records import is_generated, select_method_settings
from cppo_torch.storage import json_files, tensor_files
from cppo_torch.storage.metrics import STEP_KEYS
from cppo_torch.storage.run_directory import RunDirectory, format_run_name

IDENTITY_FILE = "wandb.json"  # the entity, project and id that wandb gave the run; an agent overrides ours
MAX_TAG_LENGTH = 64
logger = logging.getLogger(__name__)


class WandbLogger:
    """Wraps a wandb run, or None. The first wandb exception disables it, and training continues."""

    def __init__(self, run: Any = None) -> None:
        self.run = run

    def define_step_metric(self, group: str, step_key: str) -> None:
        self._call(lambda run: run.define_metric(f"{group}/*", step_metric=step_key))

    def log_row(self, row: dict[str, Any]) -> None:
        self._call(lambda run: run.log(row))

    def update_summary(self, result: dict[str, Any]) -> None:
        self._call(lambda run: run.summary.update(result))

    def log_policy(self, path: Path) -> None:
        self._call(lambda run: run.log_artifact(str(path), name=f"policy-{run.id}", type="model"))

    def mark_preempted(self) -> None:
        """Tell wandb that the run was preempted, so that its sweep queues it again."""
        self._call(lambda run: run.mark_preempting())

    def finish_run(self, exit_code: int) -> None:
        self._call(lambda run: run.finish(exit_code))

    def _call(self, function: Callable[[Any], object]) -> None:
        if self.run is None:
            return
        try:
            function(self.run)
        except Exception as error:
            logger.warning("wandb failed, so metrics now go to the run directory only: %s", error)
            self.run = None


@contextmanager
def open_wandb_logger(
    settings: WandbConfig, directory: Path, run_id: str, record: Mapping[str, Any]
) -> Iterator[WandbLogger]:
    """Start a wandb run if `settings.project` is set, and finish it on exit. A missing login raises `InputError`."""
    run = None if settings.project is None else _start_run(settings, directory, run_id, record)
    wandb_logger = WandbLogger(run)
    for group, step_key in STEP_KEYS.items():
        wandb_logger.define_step_metric(group, step_key)
    exit_code = 1
    try:
        yield wandb_logger
        wandb_logger.log_policy(RunDirectory(directory).policy)
        exit_code = 0
    except SystemExit:  # raised at SIGTERM, and when submitit requeues the job
        wandb_logger.mark_preempted()
        raise
    finally:
        WandbLogger(run).finish_run(exit_code)  # also if an exception has disabled `wandb_logger`


def build_wandb_config(record: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings in a `run.json` by their command-line keys. `variant` is equal among a method's seeds."""
    data = record["data"]
    config = list_all_options(data) | dict(flatten_config({"algo": record["algo"], **record["settings"]}))
    config["algo"] = config.pop("algo.name")
    data_version = None if is_generated(data["name"]) else data["hash"]  # covers `history` and the other data settings
    variant = tensor_files.compute_digest({}, select_method_settings(record) | {"data": data_version})[:6]
    return config | {"data": data["name"], "task": data["task"], "data_hash": data["hash"], "variant": variant}


def _start_run(settings: WandbConfig, directory: Path, run_id: str, record: Mapping[str, Any]) -> Any:
    try:
        import wandb
    except ImportError:
        raise InputError("wandb.project needs the wandb package: pip install wandb") from None
    identity_path, algo = directory / IDENTITY_FILE, record["algo"]["name"]
    is_resumed = RunDirectory(directory).record.exists() and identity_path.exists()
    default_identity = {"entity": settings.entity, "project": settings.project, "id": run_id}
    identity = json_files.read_json(identity_path) if is_resumed else default_identity
    group = format_run_name(record).rpartition("-seed")[0]
    tags = (algo, group.removesuffix(f"-{algo}"), directory.resolve().parent.name)
    try:
        run = wandb.init(
            **identity,
            group=settings.group or group,
            tags=[tag[:MAX_TAG_LENGTH] for tag in tags if tag],
            name=directory.resolve().name,
            dir=directory,
            config=build_wandb_config(record),
            mode="offline" if settings.offline else None,
            resume=None if settings.offline else "allow",
            reinit="create_new",
        )
    except (wandb.errors.UsageError, wandb.errors.AuthenticationError) as error:
        raise InputError(f"wandb: {error} Run `wandb login`, or set wandb.offline=true.") from None
    except Exception as error:
        logger.warning("wandb did not start, so metrics go to the run directory only: %s", error)
        return None
    json_files.write_json(identity_path, {key: getattr(run, key) or None for key in identity})
    return run
