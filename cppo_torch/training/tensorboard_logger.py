"""Optional logging to TensorBoard."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from cppo_torch.errors import InputError
from cppo_torch.storage.metrics import STEP_KEYS, get_step_key, read_metrics
from cppo_torch.storage.run_directory import RunDirectory

EVENT_DIRECTORY = "tensorboard"


class TensorBoardLogger:
    """Mirrors a run's `metrics.jsonl` in an event file. With `writer_class` None it does nothing."""

    def __init__(self, directory: RunDirectory, writer_class: type | None) -> None:
        self.directory, self.writer_class = directory, writer_class
        self.writer: Any = None

    def log_row(self, row: Mapping[str, Any]) -> None:
        """Log `row`, which `metrics.jsonl` already holds.

        A resumed run drops the rows after its checkpoint. So the first call discards all earlier events, with
        `purge_step`, and logs the whole file.
        """
        if self.writer_class is None:
            return
        if self.writer is None:
            self.writer = self.writer_class(self.directory.path / EVENT_DIRECTORY, purge_step=0)
            for stored_row in read_metrics(self.directory.metrics):
                self._add_scalars(stored_row)
        else:
            self._add_scalars(row)
        self.writer.flush()

    def _add_scalars(self, row: Mapping[str, Any]) -> None:
        for key, value in row.items():
            if key != "seconds" and key not in STEP_KEYS.values():
                self.writer.add_scalar(key, value, row[get_step_key(key)])


@contextmanager
def open_tensorboard_logger(is_enabled: bool, directory: RunDirectory) -> Iterator[TensorBoardLogger]:
    """Yield a logger, and close its event file on exit. A missing package raises `InputError`."""
    tensorboard_logger = TensorBoardLogger(directory, _import_writer_class() if is_enabled else None)
    try:
        yield tensorboard_logger
    finally:
        if tensorboard_logger.writer is not None:
            tensorboard_logger.writer.close()


def _import_writer_class() -> type:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise InputError("tensorboard=true needs the tensorboard package: pip install tensorboard") from None
    return SummaryWriter
