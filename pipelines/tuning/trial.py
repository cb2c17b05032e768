"""The objective of a search: fit a model with some settings, and score it."""

import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, cast

from nextstop.errors import NextstopError
from nextstop.models.base import Model
from nextstop.pipelines.runtime.workers import Workers
from nextstop.pipelines.tasks.base import HoldOut
from nextstop.pipelines.tuning.records import Search, Trial

MAX_CAUSE = 300

Report = Callable[[dict[str, Any]], None]
"""Takes a result for Ray Tune. It raises a `BaseException` if the trial should stop."""


class OutOfTime(BaseException):
    """The search's time budget has run out. An `Exception` would count as the trial's failure."""


@dataclass(frozen=True, eq=False)
class Objective:
    """All that trials need. One read-only copy serves a whole node."""

    search: Search
    kind: type[Model[Any]]
    validation: HoldOut
    gpu: bool = False
    deadline: float = math.inf
    """On `time.monotonic`, for a search that runs in this process."""

    def run(self, config: dict[str, Any], report: Report) -> None:
        """Report the trial after each epoch, and at its end. An error fails this trial alone."""
        progress = _Progress(Trial(status="pruned", **config), report, self.deadline)
        try:
            settings = self.kind.settings_type.parse(self.search.fixed | config["settings"])
            model: Any = self.kind(settings, self.search.seed)
            if model.runs_on_gpu:
                from nextstop.models.training import run_plan

                if self.gpu:
                    model.use_gpu()
                plan, progress.epochs = model.plan(self.validation.training), settings.epochs
                model.load_weights(run_plan(plan, model.device, observer=cast(Any, progress)))
            else:
                model.fit(self.validation.training)
            measures = self.validation.score(model, Workers(0), Counter())
            scores = {name: measures[name].mean for name in self.search.titles}
            if not all(map(math.isfinite, scores.values())):
                raise NextstopError("a score is not a number.")
            outcome: dict[str, Any] = {"status": "finished", "scores": scores}
        except Exception as error:  # noqa: BLE001 - it is reported in the table of trials
            outcome = {"status": "failed", "cause": cause_of(error)}
        progress.send({}, **outcome)


@dataclass
class _Progress:
    """The training loop's observer. Each result holds the trial's record, should it end there."""

    trial: Trial
    report: Report
    deadline: float
    epochs: int = 1
    started: float = field(default_factory=time.perf_counter)

    def advanced(self, epochs: float) -> None:
        if time.monotonic() > self.deadline:
            raise OutOfTime

    def finished_epoch(self, measures: dict[str, float]) -> None:
        if (error := measures.get("validation_error")) is not None:
            errors = [*self.trial.errors, error]
            self.send(epoch_result(len(errors), self.epochs, error), errors=errors)

    def send(self, result: dict[str, float], **changes: Any) -> None:
        changes["seconds"] = round(time.perf_counter() - self.started, 2)
        self.trial = self.trial.model_copy(update=changes)
        self.report({**result, "record": self.trial.model_dump_json()})


def epoch_result(epoch: int, epochs: int, error: float) -> dict[str, float]:
    """What the scheduler judges: a share of the epochs, since the learning rate falls over them."""
    return {"percent": 100 * epoch / epochs, "error": error} if epoch < epochs else {}


def cause_of(error: BaseException) -> str:
    """The error in one line."""
    text = str(error) if isinstance(error, NextstopError) else f"{type(error).__name__}: {error}"
    return text.strip().splitlines()[0][:MAX_CAUSE]
