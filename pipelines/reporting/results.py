"""The results of a backtest and of a search, as views."""

import math
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from nextstop.errors import InputError
from nextstop.metrics import destinations, scores
from nextstop.metrics.intervals import Estimate
from nextstop.pipelines.reporting.labels import measures_of
from nextstop.pipelines.tuning import records
from nextstop.reports.views import ComparisonView, MeasureView, SearchView, TrialView


class _Bounded(BaseModel):
    value: float
    low: float | None
    high: float | None

    def estimate(self) -> Estimate:
        low, high = (math.nan if bound is None else bound for bound in (self.low, self.high))
        return Estimate(self.value, low, high)


class _Backtest(BaseModel):
    """What a report needs of `Comparison.as_dict()`, which `backtest --json` prints."""

    description: str
    edition: int | None = None
    models: dict[str, dict[str, _Bounded]] = Field(min_length=1)
    differences: dict[str, dict[str, _Bounded]]


def comparison_view(found: Mapping[str, Any], label: str) -> ComparisonView:
    try:
        backtest = _Backtest.model_validate(found)
        models = list(backtest.models)
        names = list(backtest.models[models[0]])
        estimates, differences = (
            {name: [table[model][name].estimate() for model in among] for name in names}
            for table, among in ((backtest.models, models), (backtest.differences, models[1:]))
        )
    except ValidationError, KeyError:
        raise InputError(
            f"{label} is neither GeoJSON nor all that `nextstop backtest --json` prints."
        ) from None
    titles = scores.titles(backtest.edition, True) if backtest.edition else destinations.TITLES
    return ComparisonView(
        backtest.description, measures_of(names, titles), models, estimates, differences
    )


def search_of(search: records.Search) -> SearchView:
    trials = [
        TrialView(
            t.number, t.status, t.scores.get(search.metric), t.seconds, dict(t.settings), t.cause
        )
        for t in search.trials
    ]
    description = f"A search for {search.model}. {search.description} Trial 1 has the defaults."
    if search.best:
        description += f" The best, in orange, is trial {search.best.number}."
    measure = MeasureView(search.titles[search.metric], search.higher_is_better)
    return SearchView(description, measure, trials, search.best.number if search.best else None)
