"""Stopping in good order."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager

_STOPS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


@contextmanager
def interrupted_once() -> Iterator[None]:
    """A scheduler's SIGTERM and a closed terminal act as Ctrl-C does, and only the first of them
    counts, so that the clean-up finishes. A signal that is ignored, as under nohup, stays so."""
    is_stopping = False

    def stop(*_: object) -> None:
        nonlocal is_stopping
        if not is_stopping:
            is_stopping = True
            raise KeyboardInterrupt

    heeded = [number for number in _STOPS if signal.getsignal(number) != signal.SIG_IGN]
    previous = {number: signal.signal(number, stop) for number in heeded}
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
