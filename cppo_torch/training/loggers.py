"""The external loggers that a run's settings enable."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from cppo_torch.config.training import TrainConfig
from cppo_torch.config.validation import validate_config
from cppo_torch.storage.run_directory import RunDirectory
from cppo_torch.training.tensorboard_logger import TensorBoardLogger, open_tensorboard_logger
from cppo_torch.training.wandb_logger import WandbLogger, open_wandb_logger


class RunLoggers(NamedTuple):
    tensorboard: TensorBoardLogger
    wandb: WandbLogger

    def log_row(self, row: dict[str, Any]) -> None:
        self.tensorboard.log_row(row)
        self.wandb.log_row(row)


@contextmanager
def open_loggers(directory: RunDirectory, record: Mapping[str, Any]) -> Iterator[RunLoggers]:
    """Open the loggers of the run whose `run.json` is `record`."""
    settings = validate_config(TrainConfig, record["settings"])
    with (
        open_tensorboard_logger(settings.tensorboard, directory) as tensorboard_logger,
        open_wandb_logger(settings.wandb, directory.path, record["id"], record) as wandb_logger,
    ):
        yield RunLoggers(tensorboard_logger, wandb_logger)
