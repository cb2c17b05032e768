"""Ray's messages belong in its log files: our standard output is for results."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from nextstop.pipelines.runtime.signals import restoring_handlers

LEVEL = "RAY_BACKEND_LOG_LEVEL"


def init_quietly(**options: Any) -> None:
    import ray

    # Ray's core prints at level "error" about every Ray Data actor pool, though nothing is wrong.
    # And it announces on standard error that it has been told not to.
    ours = LEVEL not in os.environ
    os.environ.setdefault(LEVEL, "fatal")
    try:
        with restoring_handlers(signal.SIGTERM), _without_standard_error():
            ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)
    finally:
        if ours:
            del os.environ[LEVEL]


@contextmanager
def _without_standard_error() -> Iterator[None]:
    with open(os.dup(2), "wb") as kept, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(kept.fileno(), 2)
