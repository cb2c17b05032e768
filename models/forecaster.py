"""The interface of models that say where users will be in given time slots."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, cast

import numpy as np
from numpy.typing import NDArray

from nextstop.arrays import Int64s
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Forecast, Slots, Trajectories
from nextstop.models.base import Explanation, Model
from nextstop.models.settings import Settings

Objective = Literal["geobleu", "accuracy", "distance"]

MAX_TOP_CELLS = 50
NO_HISTORY = "users with no history, placed in the city's busiest cell"
ONE_RECORD = "users with a single record"


@dataclass(frozen=True)
class Request:
    """What kind of answer is wanted."""

    objective: Objective = "accuracy"
    """The measure to do well on. Only models with `has_objectives` heed it."""
    top: int = 0
    """How many likeliest cells to give for each slot. Only for models with `has_probabilities`."""


@dataclass(frozen=True, eq=False)
class City[SummaryT]:
    """A task and what one model worked out from it. One read-only copy serves all workers."""

    task: Task
    pool: SummaryT


class Forecaster[SettingsT: Settings, SummaryT](Model[SettingsT], ABC):
    """Use: `fit` once, `prepare` once for each city, then `predict` any of its users.

    A user's answer depends on the seed and the user's id, never on who else is in the call.

    A model that needs to know of other users overrides `_summarize` and `_merge`, which see the
    city one partition of users at a time. One that overrides `_pool` gets the whole city at once.
    """

    has_objectives: ClassVar[bool] = False
    has_probabilities: ClassVar[bool] = False

    @property
    def needs_whole_city(self) -> bool:
        return type(self)._pool is not Forecaster._pool

    @property
    def has_summary(self) -> bool:
        return type(self)._summarize is not Forecaster._summarize

    def fit(self, tasks: Sequence[Task]) -> None:
        """Learn what `weights` saves, from a sample of the users of one city or several."""

    def prepare(self, task: Task) -> City[SummaryT]:
        return City(task, self._pool(task))

    def predict(
        self,
        city: City[SummaryT],
        users: Int64s,
        request: Request,
        tally: Counter[str] | None = None,
    ) -> Forecast:
        """The slots that the task asks for `users`, ascending. `tally` counts notable cases."""
        tally = Counter() if tally is None else tally
        offsets = city.task.history.offsets
        records = offsets[users + 1] - offsets[users]
        tally[ONE_RECORD] += int((records == 1).sum())
        tally[NO_HISTORY] += int((records == 0).sum())
        if records.all():
            return self._predict(city, users, request, tally)
        known, unknown = np.flatnonzero(records), np.flatnonzero(records == 0)
        parts = [_busiest_cells(city.task, city.task.slots(users[unknown]), request.top)]
        if len(known):
            parts.append(self._predict(city, users[known], request, tally))
        return Forecast.concatenate(parts).take(np.argsort(np.concatenate([unknown, known])))

    def predict_steps(
        self, city: City[SummaryT], users: Int64s, later: Trajectories
    ) -> Trajectories:
        """Each row of `later`, the true future of `users`, from only the rows before it.

        `later` has just those users, and each of them has at least one record in the history.
        """
        raise NotImplementedError(f"{self.name} forecasts whole days")

    def explain(self, city: City[SummaryT], user: int, request: Request) -> Explanation:
        rows = city.task.history.rows(user)
        if rows.start == rows.stop:
            return Explanation({"method": "no history, so placed in the city's busiest cell"})
        return self._explain(city, user, request)

    @abstractmethod
    def seconds_per_user(self, task: Task) -> float:
        """A rough cost on one core. It sizes shards, and decides whether Ray is worth starting."""

    def _summarize(self, partition: Task) -> Any:
        """What predictions need to know of the users of one partition. It must pickle."""

    def _merge(self, summaries: Sequence[Any], task: Task) -> SummaryT:
        """Combine the partitions' summaries, which come in the order of their users.

        The result is read-only arrays or a dataclass of them, and must not depend on where the
        partitions were cut. `task` has the city's calendar and visits, and a sample of its users.
        """
        return cast(SummaryT, None)

    def _pool(self, task: Task) -> SummaryT:
        """What all of a city's predictions share. They find it in `City.pool`."""
        return self._merge([self._summarize(part) for part in task.partitions()], task.sample)

    @abstractmethod
    def _predict(
        self, city: City[SummaryT], users: Int64s, request: Request, tally: Counter[str]
    ) -> Forecast:
        """`city.task.slots(users)`, placed. Each of the users has at least one record."""

    @abstractmethod
    def _explain(self, city: City[SummaryT], user: int, request: Request) -> Explanation:
        """The reasons for `_predict`'s answer for one user."""


def _busiest_cells(task: Task, slots: Slots, top: int) -> Forecast:
    """Every slot in the city's most visited cell; the top cells have their share of all visits."""
    visits = task.cell_visits
    ranked = np.argsort(-visits.counts, kind="stable")[: max(top, 1)]
    x, y, share = visits.x[ranked], visits.y[ranked], visits.counts[ranked] / visits.counts.sum()

    def on_every_row(values: NDArray[Any]) -> NDArray[Any]:
        return np.tile(np.pad(values[:top], (0, top - len(values[:top]))), (slots.n_rows, 1))

    likeliest = on_every_row(x), on_every_row(y), on_every_row(share)
    return Forecast.of(slots, np.full(slots.n_rows, x[0]), np.full(slots.n_rows, y[0]), likeliest)
