"""SIGTERM, which schedulers and `jobs stop` send, ends a run as tidily as Ctrl-C does."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """SIGTERM raises `SystemExit` with the shell's status for it, for the length of the block."""
    with restoring_sigterm():
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        yield


@contextmanager
def restoring_sigterm() -> Iterator[None]:
    """Undo the handlers that `ray.init` installs: they print a stack trace, and exit with 15."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)
