"""The record of a search as it runs: which trials are running, and which have ended."""

import logging
import math
import time
from dataclasses import dataclass, field
from itertools import count

from nextstop.data.io.storage import Location
from nextstop.pipelines.tuning.records import DEFAULTS, Search, Trial
from nextstop.pipelines.tuning.space import Value

log = logging.getLogger("nextstop")

MAX_FAILURES = 5
"""A search gives up if this many trials fail, the defaults among them, and none finishes."""


@dataclass
class TrialLog:
    search: Search
    folder: Location | None
    """Where each trial is stored as it ends."""
    trials: int | None
    """How many trials the search should have, counting those that it has already."""
    deadline: float = math.inf
    """On `time.monotonic`."""
    running: dict[int, dict[str, Value]] = field(default_factory=dict)
    """The searched settings of each running trial, by its number."""
    is_exhausted: bool = False

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    @property
    def next_number(self) -> int | None:
        """The number of the trial that should start now, if any should."""
        search, ended = self.search, len(self.search.trials)
        taken = self.running.keys() | {trial.number for trial in search.trials}
        number = next(n for n in count(DEFAULTS) if n not in taken)
        hopeless = search.defaults and not search.ranked and ended >= MAX_FAILURES
        enough = len(taken) >= (self.trials or math.inf) or hopeless or self.is_exhausted
        return None if self.seconds_left <= 0 or (enough and number != DEFAULTS) else number

    @property
    def is_over(self) -> bool:
        return self.seconds_left <= 0 or not (self.next_number or self.running)

    @property
    def tried(self) -> list[dict[str, Value]]:
        return [*self.running.values(), *(trial.settings for trial in self.search.trials)]

    def end(self, trial: Trial) -> None:
        del self.running[trial.number]
        self.search = self.search.with_trials([*self.search.trials, trial])
        if self.folder:
            self.search.save(self.folder)
        of = f" of {self.trials}" if self.trials else ""
        log.info("Trial %d%s: %s", trial.number, of, self._summary(trial))

    def _summary(self, trial: Trial) -> str:
        if trial.status == "failed":
            return f"failed: {trial.cause}"
        if trial.status == "pruned":
            return f"pruned after epoch {len(trial.errors)}."
        metric, best = self.search.metric, self.search.ranked[0]
        score = f"{metric} {trial.scores[metric]:.4f}"
        if best is trial:
            return f"{score}, the best so far."
        return f"{score}; trial {best.number} has {best.scores[metric]:.4f}."
