"""Defer SIGTERM and SIGINT until the trainer has saved a checkpoint."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType
from typing import Any


class DeferredSignals:
    def __init__(self) -> None:
        self.received: int | None = None
        self.previous_handlers: dict[int, Any] = {}

    def record_signal(self, number: int, _: FrameType | None) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt("stopped immediately; the last checkpoint is intact")
        self.received = number

    def release(self) -> None:
        """Deliver the deferred signal to the handler that was installed before, or else exit.

        That handler may return: submitit's ignores SIGTERM, and requeues the job on a later signal.
        """
        number, self.received = self.received, None
        if number is None:
            return
        if callable(handler := self.previous_handlers.get(number)):
            handler(number, None)
        else:
            raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)


@contextmanager
def defer_signals() -> Iterator[DeferredSignals]:
    """Defer signals until `release` or the end of the block. A second SIGINT raises immediately.

    Only the main thread receives signals, so in another thread this has no effect.
    """
    signals = DeferredSignals()
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            signals.previous_handlers[number] = signal.signal(number, signals.record_signal)
    try:
        yield signals
    finally:
        for signal_number, handler in signals.previous_handlers.items():
            signal.signal(signal_number, handler)
    signals.release()
