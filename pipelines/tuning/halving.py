"""Which networks may go on training: Ray Tune's asynchronous successive halving (ASHA)."""

from types import SimpleNamespace
from typing import Any

from ray.tune.schedulers import ASHAScheduler

from nextstop.pipelines.tuning.records import DEFAULTS

FIRST_CUT_PERCENT = 25


class Halving:
    """After a quarter and after half of its epochs, a trial must be in the better half so far.

    Shares of a trial's epochs, and not their counts, since its learning rate falls over them.
    """

    def __init__(self) -> None:
        self._asha: Any = ASHAScheduler(
            "percent",
            "error",
            "min",
            max_t=100,
            grace_period=FIRST_CUT_PERCENT,
            reduction_factor=2,
            stop_last_trials=False,
        )

    def goes_on(self, number: int, epoch: int, epochs: int, error: float) -> bool:
        """Take note of a trial's validation error, and judge it against those of the others."""
        if epoch == epochs:
            return True
        trial = SimpleNamespace(trial_id=number)
        self._asha.on_trial_add(None, trial)
        result = {"percent": 100 * epoch / epochs, "error": error}
        decision = self._asha.on_trial_result(None, trial, result)
        return decision == ASHAScheduler.CONTINUE or number == DEFAULTS
