"""The course of a search, wherever trials run: what starts, what is pruned, and when it ends."""

import itertools
import logging
import math
import time
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from nextstop.data.io.storage import Location
from nextstop.errors import InputError
from nextstop.models import registry
from nextstop.pipelines.tuning.records import DEFAULTS, Search, Trial
from nextstop.pipelines.tuning.sampling import propose
from nextstop.pipelines.tuning.space import Value
from nextstop.pipelines.tuning.trial import Order, Outcome

if TYPE_CHECKING:
    from nextstop.pipelines.tuning.halving import Halving

log = logging.getLogger("nextstop")

HOPELESS_FAILURES = 5
"""A search gives up if this many trials fail, the defaults among them, and none finishes."""


@dataclass
class _Running:
    settings: dict[str, Value]
    errors: list[float] = field(default_factory=list)


class Ledger:
    """Hands out trials, and writes each to the folder as it ends."""

    def __init__(
        self, search: Search, folder: Location | None, trials: int | None, deadline: float
    ) -> None:
        """`trials` counts those that `search` has already. `deadline` is on `time.monotonic`."""
        self.search, self.trials = search, trials
        self._folder, self._deadline = folder, deadline
        self._kind = registry.model_type(search.model).settings_type
        self._running: dict[int, _Running] = {}
        self._exhausted = False
        for trial in search.trials:
            for epoch, error in enumerate(trial.errors, 1):
                self._judge(trial.number, trial.settings, epoch, error)

    @property
    def seconds_left(self) -> float:
        return self._deadline - time.monotonic()

    @property
    def wants_more(self) -> bool:
        """Whether another trial should start."""
        search, ended = self.search, len(self.search.trials)
        if self.seconds_left <= 0:
            return False
        if not search.defaults and DEFAULTS not in self._running:
            return True
        hopeless = search.defaults and not search.ranked and ended >= HOPELESS_FAILURES
        enough = ended + len(self._running) >= (self.trials or math.inf)
        return not (enough or hopeless or self._exhausted)

    @property
    def is_over(self) -> bool:
        return self.seconds_left <= 0 or not (self.wants_more or self._running)

    def next_order(self) -> Order | None:
        """The trial to start now, or None if no more will. Settings that clash fail right here."""
        while self.wants_more:
            search = self.search
            taken = self._running.keys() | {trial.number for trial in search.trials}
            number = next(n for n in itertools.count(DEFAULTS) if n not in taken)
            values: dict[str, Value] | None = {name: search.start[name] for name in search.space}
            if number != DEFAULTS:
                running = [trial.settings for trial in self._running.values()]
                values = propose(search, self._kind, number, running)
            if values is None:
                log.info("Every combination in the space has been tried.")
                self._exhausted = True
                break
            self._running[number] = _Running(values)
            try:
                self._kind.parse(search.fixed | values)
                return Order(number, search.model, search.fixed | values, search.seed)
            except InputError as error:
                self.end(number, Outcome("failed", cause=str(error)))
        return None

    def goes_on(self, number: int, epoch: int, error: float) -> bool:
        """Whether a network should train on after this epoch."""
        trial = self._running[number]
        # After a crash, a trial starts again from its first epoch.
        trial.errors[epoch - 1 :] = [error]
        return self._judge(number, trial.settings, epoch, error)

    def end(self, number: int, outcome: Outcome) -> None:
        ended = Trial(number=number, **vars(self._running.pop(number)), **vars(outcome))
        self.search = self.search.with_trials([*self.search.trials, ended])
        if self._folder:
            self.search.save(self._folder)
        of = f" of {self.trials}" if self.trials else ""
        log.info("Trial %d%s: %s", number, of, self._summary(ended))

    @cached_property
    def _halving(self) -> Halving:
        from nextstop.pipelines.tuning.halving import Halving

        return Halving()

    def _judge(self, number: int, values: dict[str, Value], epoch: int, error: float) -> bool:
        settings: Any = self._kind.parse(self.search.fixed | values)
        return self._halving.goes_on(number, epoch, settings.epochs, error)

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
