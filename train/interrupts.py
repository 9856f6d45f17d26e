"""Putting off Ctrl-C until a checkpoint can be written."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def deferred_interrupts() -> Iterator[threading.Event]:
    """Yield an event that Ctrl-C or SIGTERM sets. A second signal acts at once."""
    requested = threading.Event()
    # Only the main thread may handle signals.
    is_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if is_main else ()

    def request(number: int, frame: object) -> None:
        requested.set()
        signal.signal(number, earlier[signal.Signals(number)])

    earlier = {number: signal.signal(number, request) for number in numbers}
    try:
        yield requested
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
