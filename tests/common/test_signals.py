import signal

import pytest

from cppo_torch.common.signals import defer_signals


def test_default_sigterm_exits_after_the_block():
    completed = []
    with pytest.raises(SystemExit) as exit_info, defer_signals():
        signal.raise_signal(signal.SIGTERM)
        completed.append(True)
    assert completed and exit_info.value.code == 143


def test_installed_handler_receives_deferred_sigterm():
    received = []
    previous_handler = signal.signal(signal.SIGTERM, lambda number, frame: received.append(number))
    try:
        with defer_signals() as signals:
            signal.raise_signal(signal.SIGTERM)
            assert signals.received == signal.SIGTERM and not received
            signals.release()
            assert not signals.received
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
    assert received == [signal.SIGTERM]
