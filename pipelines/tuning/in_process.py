"""Trials one after another in this process, for `--workers 0`."""

import time
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from nextstop.pipelines.tuning.ledger import Ledger
from nextstop.pipelines.tuning.trial import Outcome, run_trial, seconds_since
from nextstop.pipelines.tuning.validation import Validation


class _Pruned(BaseException):
    """Not an `Exception`, which would count as the trial's failure."""


class _OutOfTime(BaseException):
    pass


def search_in_process(ledger: Ledger, validation: Validation, gpu: bool) -> None:
    with suppress(_OutOfTime):
        while order := ledger.next_order():
            started, train = time.perf_counter(), partial(_train, _Judge(ledger, order.number), gpu)
            try:
                outcome = run_trial(order, validation, train)
            except _Pruned:
                outcome = Outcome("pruned", seconds=seconds_since(started))
            ledger.end(order.number, outcome)


@dataclass(frozen=True)
class _Judge:
    """The training loop's `Observer`."""

    ledger: Ledger
    number: int

    def advanced(self, epochs: float) -> None:
        if self.ledger.seconds_left <= 0:
            raise _OutOfTime

    def finished_epoch(self, measures: dict[str, float]) -> None:
        error = measures.get("validation_error")
        if error is not None and not self.ledger.goes_on(
            self.number, int(measures["epoch"]), error
        ):
            raise _Pruned


def _train(judge: Any, gpu: bool, network: Any, plan: Any) -> None:
    from nextstop.models.training import run_plan

    if gpu:
        network.use_gpu()
    network.adopt(run_plan(plan, network.device, observer=judge))
