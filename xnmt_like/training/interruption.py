"""Ctrl-C and SIGTERM let the current update finish."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

# A launcher may pass on a Ctrl-C that the terminal has delivered already; that is not the user insisting.
_ECHO_SECONDS = 1.0


@dataclass
class StopRequest:
    since: float | None = None

    def __bool__(self) -> bool:
        return self.since is not None


@contextmanager
def deferred_signals() -> Iterator[StopRequest]:
    """Within the block a signal only sets the request. A second Ctrl-C interrupts at once."""
    request = StopRequest()
    if threading.current_thread() is not threading.main_thread():
        yield request
        return

    def handle(number: int, _: FrameType | None) -> None:
        if request.since is None:
            request.since = time.monotonic()
        elif number == signal.SIGINT and time.monotonic() - request.since > _ECHO_SECONDS:
            raise KeyboardInterrupt

    previous = {number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield request
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
