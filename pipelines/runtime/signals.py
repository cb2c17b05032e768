"""SIGTERM, which schedulers and `jobs stop` send, ends a run as tidily as Ctrl-C does."""

import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """SIGTERM raises `SystemExit` with the shell's status for it, for the length of the block."""
    with restoring_handlers(signal.SIGTERM):
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        yield


@contextmanager
def restoring_handlers(*signals: signal.Signals) -> Iterator[None]:
    """Undo the handlers that Ray installs for these signals, and leaves in place."""
    handlers = {kind: signal.getsignal(kind) for kind in signals}
    try:
        yield
    finally:
        for kind, handler in handlers.items():
            if handler is not None and signal.getsignal(kind) is not handler:
                signal.signal(kind, handler)
