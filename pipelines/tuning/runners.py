"""Run a search's trials: in parallel on Ray Tune, or one after another in this process."""

import logging
import math
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from copy import replace
from itertools import count
from typing import Any

from ray import tune

from nextstop.errors import NextstopError
from nextstop.pipelines.runtime.loopback import environment
from nextstop.pipelines.runtime.signals import restoring_handlers
from nextstop.pipelines.runtime.temporary import temporary_folder
from nextstop.pipelines.tuning.algorithms import RETRIES, Pruner, SettingsSearch
from nextstop.pipelines.tuning.trial import Objective, OutOfTime
from nextstop.pipelines.tuning.trial_log import TrialLog

TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",  # A trial that fails reports no score.
}


def search_on_ray(log: TrialLog, objective: Objective, at_once: int) -> None:
    """Run trials on the connected cluster, each with a CPU, until the log wants no more."""
    trial = tune.with_parameters(_run_trial, objective=objective)
    kind = objective.kind.settings_type
    with temporary_folder() as scratch, _quiet():
        tuner = tune.Tuner(
            tune.with_resources(trial, {"cpu": 1, "gpu": int(objective.gpu)}),
            tune_config=tune.TuneConfig(
                search_alg=SettingsSearch(log, kind),
                scheduler=Pruner(log.search, kind),
                num_samples=-1,
                max_concurrent_trials=at_once,
                time_budget_s=None if math.isinf(log.deadline) else max(log.seconds_left, 1e-3),
                reuse_actors=True,
                trial_dirname_creator=lambda trial: str(trial.trial_id),
            ),
            run_config=tune.RunConfig(
                name=scratch.name,
                storage_path=str(scratch),
                verbose=0,
                failure_config=tune.FailureConfig(max_failures=RETRIES),
            ),
        )
        try:
            tuner.fit()
        except tune.TuneError as error:
            if isinstance(error.__context__, NextstopError | OSError):
                raise error.__context__ from None
            raise
    if not log.is_over:  # Tune answers Ctrl-C by returning.
        raise KeyboardInterrupt


def _run_trial(config: dict[str, Any], objective: Objective) -> None:
    objective.run(config, tune.report)


def search_in_process(log: TrialLog, objective: Objective) -> None:
    """The same searcher and scheduler, with no cluster."""
    objective, kind = replace(objective, deadline=log.deadline), objective.kind.settings_type
    with _quiet(), suppress(OutOfTime):
        searcher, scheduler = SettingsSearch(log, kind), Pruner(log.search, kind)
        for trial_id in map(str, count()):
            if (config := searcher.suggest(trial_id)) == searcher.FINISHED:
                break
            searcher.on_trial_complete(
                trial_id, _last_result(objective, scheduler, trial_id, config)
            )


class _Pruned(BaseException):
    pass


def _last_result(objective: Objective, scheduler: Pruner, trial_id: str, config: Any) -> Any:
    trial, results = scheduler.add(trial_id, config), []

    def report(result: dict[str, Any]) -> None:
        results.append(result)
        if scheduler.on_trial_result(None, trial, result) == scheduler.STOP:
            raise _Pruned

    with suppress(_Pruned):
        objective.run(config, report)
    return results[-1]


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence Tune and Optuna, and afterwards take back the signals that Tune handles."""
    with environment(TUNE_SETTINGS), ExitStack() as stack:
        stack.enter_context(restoring_handlers(signal.SIGINT, signal.SIGUSR1))
        for logger in map(logging.getLogger, ("ray.tune", "ray.air", "optuna")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield
