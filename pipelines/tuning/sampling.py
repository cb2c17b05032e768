"""What to try next: Optuna's Parzen estimators, fitted to the trials so far."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
from optuna import distributions, samplers
from optuna.trial import FrozenTrial, TrialState, create_trial

from nextstop.models.settings import Settings, Span
from nextstop.pipelines.tuning.records import Search, Trial
from nextstop.pipelines.tuning.space import Value, rounded

RANDOM_TRIALS = 6
"""Trials are drawn at random until this many have ended."""
GUIDED_DRAWS, RANDOM_DRAWS = 4, 2000
"""If so many draws give only combinations already tried, the space counts as exhausted."""

Distributions = dict[str, distributions.BaseDistribution]


def propose(
    search: Search, kind: type[Settings], number: int, running: Collection[dict[str, Value]]
) -> dict[str, Value] | None:
    """Untried values for trial `number`, or None if there are none left.

    They follow from the seed, the number and the trials that have ended. So a search has no state
    but its records, and goes on after a kill as it would have without.
    """
    space = {name: _distribution(values) for name, values in search.space.items()}
    tried = [*running, *(trial.settings for trial in search.trials)]
    seed = int(np.random.default_rng([search.seed % 2**64, number]).integers(2**31))
    with _quiet():
        guided = optuna.create_study(
            sampler=samplers.TPESampler(seed=seed, n_startup_trials=RANDOM_TRIALS)
        )
        guided.add_trials(_replayed(search, t, space) for t in search.trials if _inside(search, t))
        blind = optuna.create_study(sampler=samplers.RandomSampler(seed))
        for study in [guided] * GUIDED_DRAWS + [blind] * RANDOM_DRAWS:
            drawn = study.ask(space).params
            for name, span in search.space.items():
                if isinstance(span, Span):
                    drawn[name] = rounded(kind, name, span, drawn[name])
            if drawn not in tried:
                return drawn
    return None


def _distribution(values: Span | list[Value]) -> distributions.BaseDistribution:
    if not isinstance(values, Span):
        return distributions.CategoricalDistribution(values)
    if isinstance(values.low, int):
        return distributions.IntDistribution(values.low, int(values.high), log=values.log)
    return distributions.FloatDistribution(values.low, values.high, log=values.log)


def _inside(search: Search, trial: Trial) -> bool:
    """The defaults may lie outside the space, where Optuna cannot learn from them."""

    def holds(values: Span | list[Value], value: Any) -> bool:
        if isinstance(values, Span):
            return value is not None and bool(values.low <= value <= values.high)
        return value in values

    return all(holds(values, trial.settings[name]) for name, values in search.space.items())


def _replayed(search: Search, trial: Trial, space: Distributions) -> FrozenTrial:
    if trial.status == "finished":
        return create_trial(params=trial.settings, distributions=space, value=search.loss(trial))
    # Optuna ignores a failure, and would return to its region. Pruned at once, it ranks last.
    errors = trial.errors if trial.status == "pruned" else []
    return create_trial(
        state=TrialState.PRUNED,
        params=trial.settings,
        distributions=space,
        intermediate_values=dict(enumerate(errors)),
    )


@contextmanager
def _quiet() -> Iterator[None]:
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)
