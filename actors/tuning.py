"""What runs in a Ray Train controller during a search: it asks, each epoch, whether to go on."""

from dataclasses import dataclass
from typing import Any

from ray.train import UserCallback
from ray.util.queue import Queue


class PrunedError(Exception):
    """Ends a Ray Train job from the inside, so that it frees its workers.

    Ray's own way is to kill the trial. That leaves the workers' resources taken, unless the
    dashboard is on, and the next trial has to start a new process.
    """


@dataclass
class AskEachEpoch(UserCallback):
    epochs: Queue
    verdicts: Queue
    """Whether to go on: one for each entry in `epochs`. The worker trains on meanwhile."""

    def after_report(
        self, run_context: Any, metrics: list[dict[str, Any]], checkpoint: Any
    ) -> None:
        self.epochs.put(metrics[0])
        if not self.verdicts.get():
            raise PrunedError
