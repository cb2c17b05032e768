"""Progress with time left, on standard error, when the `nextstop` logger shows INFO."""

import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

log = logging.getLogger("nextstop")

LINE_EVERY_SECONDS = 15.0


@contextmanager
def progress(description: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """A function that counts finished units. A terminal gets a bar, and a log a line at times."""
    console = Console(stderr=True)
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(elapsed_when_finished=True),
        console=console,
        speed_estimate_period=120,
        disable=not (console.is_terminal and log.isEnabledFor(logging.INFO)),
    )
    task_id = bar.add_task(description, total=total, completed=done)
    next_line = time.monotonic() + LINE_EVERY_SECONDS

    def advance(units: int) -> None:
        nonlocal next_line
        bar.advance(task_id, units)
        task = bar.tasks[0]
        if bar.disable and time.monotonic() > next_line and task.time_remaining:
            next_line = time.monotonic() + LINE_EVERY_SECONDS
            left = timedelta(seconds=round(task.time_remaining))
            log.info("%s: %d of %d, %s left", description, task.completed, total, left)

    with bar:
        yield advance
