"""Ray Tune's Optuna searcher and ASHA scheduler, started from a search's stored trials."""

import logging
from types import SimpleNamespace
from typing import Any

import numpy as np
from optuna import distributions, samplers
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search.optuna import OptunaSearch

from nextstop.models.settings import Settings, Span
from nextstop.pipelines.tuning.records import DEFAULTS, Search, Trial
from nextstop.pipelines.tuning.space import Value, contains, rounded
from nextstop.pipelines.tuning.trial import epoch_result
from nextstop.pipelines.tuning.trial_log import TrialLog

log = logging.getLogger("nextstop")

RANDOM_TRIALS = 6
"""Trials are drawn at random until this many have ended."""
GUIDED_DRAWS, RANDOM_DRAWS = 4, 2000
"""If so many draws give only combinations already tried, the space counts as exhausted."""
FIRST_CUT_PERCENT = 25
RETRIES = 1
"""How often a trial starts again after its process or its node dies."""


class SettingsSearch(OptunaSearch):
    """Runs the defaults first, and enters every trial in the log."""

    def __init__(self, trial_log: TrialLog, kind: type[Settings]) -> None:
        self.log, self.numbers = trial_log, dict[str, int]()
        sampler = _UntriedSampler(trial_log, kind)
        super().__init__(sampler.space, "loss", "min", sampler=sampler)
        for trial in trial_log.search.trials:
            self._add(trial)

    def suggest(self, trial_id: str) -> Any:
        if (number := self.log.next_number) is None:
            return self.FINISHED
        values: Any = {name: self.log.search.start[name] for name in self.log.search.space}
        if number != DEFAULTS and (values := super().suggest(trial_id)) in self.log.tried:
            log.info("Every combination in the space has been tried.")
            self.log.is_exhausted = True
            return self.FINISHED
        self.numbers[trial_id], self.log.running[number] = number, values
        return {"number": number, "settings": values}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        """Epochs are for the scheduler to judge."""

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        number = self.numbers.pop(trial_id)
        if error:
            cause, settings = f"its process crashed {1 + RETRIES} times.", self.log.running[number]
            trial = Trial(number=number, status="failed", settings=settings, cause=cause)
        else:
            trial = Trial.model_validate_json(result["record"])
        self.log.end(trial)
        if number == DEFAULTS:
            self._add(trial)
        else:
            super().on_trial_complete(trial_id, {"loss": self._loss(trial)})

    def save(self, checkpoint_path: str) -> None:
        """Tune would keep a pickle. The log has all that a later run needs."""

    def _add(self, trial: Trial) -> None:
        # The defaults may lie outside the space, where Optuna cannot learn from them.
        if contains(self.log.search.space, trial.settings):
            loss = self._loss(trial)
            self.add_evaluated_point(trial.settings, loss, pruned=loss is None)

    def _loss(self, trial: Trial) -> Any:
        """None counts as pruned, and ranks last. Optuna would learn nothing from a failure."""
        return self.log.search.loss(trial) if trial.status == "finished" else None


class _UntriedSampler(samplers.BaseSampler):
    """Optuna's Parzen estimator, giving values that are short to write and have not been tried.

    It is seeded anew for each trial, so a search goes on after a kill as it would have without.
    """

    def __init__(self, trial_log: TrialLog, kind: type[Settings]) -> None:
        self.log, self.kind = trial_log, kind
        self.space = {name: _distribution(each) for name, each in trial_log.search.space.items()}

    def infer_relative_search_space(self, study: Any, trial: Any) -> Any:
        return self.space

    def sample_relative(self, study: Any, trial: Any, search_space: Any) -> dict[str, Any]:
        search, tried = self.log.search, self.log.tried
        seed = int(np.random.default_rng([search.seed % 2**64, len(tried) + 1]).integers(2**31))
        guided = samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        for sampler in [guided] * GUIDED_DRAWS + [samplers.RandomSampler(seed)] * RANDOM_DRAWS:
            drawn = sampler.sample_relative(
                study, trial, sampler.infer_relative_search_space(study, trial)
            )
            for name, values in search.space.items():
                if name not in drawn:
                    drawn[name] = sampler.sample_independent(study, trial, name, self.space[name])
                if isinstance(values, Span):
                    drawn[name] = rounded(self.kind, name, values, drawn[name])
            if drawn not in tried:
                break
        return drawn

    def sample_independent(self, *arguments: Any, **keywords: Any) -> Any:
        raise NotImplementedError("every setting is drawn by sample_relative")


def _distribution(values: Span | list[Value]) -> distributions.BaseDistribution:
    if not isinstance(values, Span):
        return distributions.CategoricalDistribution(values)
    if isinstance(values.low, int):
        return distributions.IntDistribution(values.low, int(values.high), log=values.log)
    return distributions.FloatDistribution(values.low, values.high, log=values.log)


class Pruner(ASHAScheduler):
    """After a quarter and after half of its epochs, a network must be in the better half so far.

    The defaults are never pruned.
    """

    def __init__(self, search: Search, kind: type[Settings]) -> None:
        cuts = {"max_t": 100, "grace_period": FIRST_CUT_PERCENT, "reduction_factor": 2}
        super().__init__("percent", "error", "min", stop_last_trials=False, **cuts)
        for trial in (trial for trial in search.trials if trial.errors):
            settings: Any = kind.parse(search.fixed | trial.settings)
            stored = self.add(f"stored-{trial.number}", {"number": trial.number})
            for epoch, error in enumerate(trial.errors, 1):
                self.on_trial_result(None, stored, epoch_result(epoch, settings.epochs, error))

    def add(self, trial_id: str, config: dict[str, Any]) -> Any:
        """Take note of a trial that Tune does not run. Returns what stands for it."""
        trial: Any = SimpleNamespace(trial_id=trial_id, config=config)
        self.on_trial_add(None, trial)  # type: ignore[arg-type]
        return trial

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        decision = super().on_trial_result(tune_controller, trial, result)
        return self.CONTINUE if trial.config["number"] == DEFAULTS else decision
