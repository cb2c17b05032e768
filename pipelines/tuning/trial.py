"""One trial: fit a model with some settings, and score it on the validation period."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal

from nextstop.errors import NextstopError
from nextstop.models import registry
from nextstop.pipelines.tuning.space import Value
from nextstop.pipelines.tuning.validation import Validation

MAX_CAUSE = 300


@dataclass(frozen=True)
class Order:
    number: int
    model: str
    settings: dict[str, Value]
    seed: int


@dataclass(frozen=True)
class Outcome:
    status: Literal["finished", "pruned", "failed"]
    scores: dict[str, float] = field(default_factory=dict)
    seconds: float = 0.0
    cause: str | None = None


def run_trial(order: Order, validation: Validation, train: Callable[[Any, Any], None]) -> Outcome:
    """`train(network, course)` fits a network. Whatever goes wrong fails this trial alone."""
    started = time.perf_counter()
    try:
        model: Any = registry.create(order.model, order.settings, order.seed)
        if model.runs_on_gpu:
            train(model, model.plan(validation.training))
        else:
            model.fit(validation.training)
        scores = validation.score(model)
        if not all(map(math.isfinite, scores.values())):
            raise NextstopError("a score is not a number.")
    except Exception as error:  # noqa: BLE001 - it is reported in the table of trials
        return Outcome("failed", seconds=seconds_since(started), cause=cause_of(error))
    return Outcome("finished", scores, seconds_since(started))


def seconds_since(started: float) -> float:
    return round(time.perf_counter() - started, 2)


def cause_of(error: BaseException) -> str:
    """One line. Ray quotes a worker's traceback in its message, and the cause ends that."""
    text = str(error) if isinstance(error, NextstopError) else f"{type(error).__name__}: {error}"
    lines = text.strip().splitlines()
    return lines[-1 if "Traceback" in text else 0].strip()[:MAX_CAUSE]
