"""A forecaster's view of data from several countries: one city for each, with its own days off."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from nextstop.arrays import Int64s
from nextstop.data.partitions.stages import Stages
from nextstop.data.partitions.tasks import PartitionedTask
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Forecast, Trajectories
from nextstop.models.base import Explanation
from nextstop.models.forecaster import City, Forecaster, Request

type Pools = dict[str | None, Any]
"""For each country, what a model's predictions share."""


def pools_of(model: Forecaster[Any, Any], task: PartitionedTask, stages: Stages) -> Any:
    """The `Pools`, or whatever reference to them `stages` gives."""
    if model.needs_whole_city:
        return {
            name: model.prepare(part).pool for name, (_, part) in task.whole().by_country.items()
        }
    if not model.has_summary:
        return _merge(model, task.sample, [])
    return task.reduce(partial(_summarize, model), partial(_merge, model, task.sample), stages)


def _summarize(model: Forecaster[Any, Any], task: Task) -> Pools:
    return {name: model._summarize(part) for name, (_, part) in task.by_country.items()}


def _merge(model: Forecaster[Any, Any], sample: Task, summaries: list[Pools]) -> Pools:
    assert sample.population is not None
    return {
        name: model._merge(
            [each[name] for each in summaries if name in each], sample.of_country(name)
        )
        for name in sample.population.countries
    }


@dataclass(frozen=True, eq=False)
class Countries:
    """Its methods are the forecaster's, for users who are numbered as in the task."""

    cities: list[tuple[Int64s, City[Any]]]
    """Each country's users, and what the model has prepared for them."""

    @classmethod
    def of(cls, task: Task, pools: Pools) -> Countries:
        parts = task.by_country.items()
        return cls([(users, City(part, pools[name])) for name, (users, part) in parts])

    def predict(
        self, model: Forecaster[Any, Any], users: Int64s, request: Request, tally: Counter[str]
    ) -> Forecast:
        return self._each(users, lambda city, own, _: model.predict(city, own, request, tally))

    def predict_steps(
        self, model: Forecaster[Any, Any], users: Int64s, later: Trajectories
    ) -> Trajectories:
        return self._each(
            users, lambda city, own, at: model.predict_steps(city, own, later.take(at))
        )

    def explain(self, model: Forecaster[Any, Any], user: int, request: Request) -> Explanation:
        users, city = next((users, city) for users, city in self.cities if user in users)
        return model.explain(city, int(np.searchsorted(users, user)), request)

    def _each[T: Trajectories](
        self, users: Int64s, answer: Callable[[City[Any], Int64s, Int64s], T]
    ) -> T:
        """Join `answer(city, numbers in the city, positions in users)` in the order of `users`."""
        parts, positions = [], []
        for members, city in self.cities:
            own = np.searchsorted(members, users).clip(max=len(members) - 1)
            if len(at := np.flatnonzero(members[own] == users)):
                parts.append(answer(city, own[at], at))
                positions.append(at)
        if len(parts) == 1:
            return parts[0]
        return type(parts[0]).concatenate(parts).take(np.argsort(np.concatenate(positions)))
