"""Queries about unfinished trips: rank their destinations, fill their gaps, or score them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from nextstop.actors.query import Query, ScoredQuery
from nextstop.arrays import Float64s, Int64s
from nextstop.data.partitions.stages import Stages
from nextstop.data.trips.answers import Located
from nextstop.data.trips.partitions import TripHistory
from nextstop.data.trips.trips import Trips
from nextstop.metrics.destinations import DEPTHS, TITLES, TripScores, measure_answers
from nextstop.metrics.intervals import UserMeasure
from nextstop.models.destination import DestinationModel, History

type AnyModel = DestinationModel[Any, Any]
type TripMeasures = dict[str, Float64s]

MIN_SECONDS = 1e-4
"""Shards are sized as if a prefix took at least this long, which bounds their memory."""


@dataclass(frozen=True, eq=False)
class PrefixQuery[Result](Query[Result]):
    """A query whose items are the prefixes of trips."""

    history: TripHistory
    prefixes: Trips

    @property
    def items(self) -> Int64s:
        return np.arange(self.prefixes.n_trips)

    @property
    def n_users(self) -> int:
        return self.prefixes.n_users

    @cached_property
    def digest(self) -> str:
        return f"{self.history.sha256()} {self.prefixes.sha256()}"

    def seconds_per_item(self, model: AnyModel) -> float:
        return max(model.seconds_per_prefix(), MIN_SECONDS)

    def prepare(self, model: AnyModel, stages: Stages) -> Any:
        return self.history.summarized(model.prepare, stages)


@dataclass(frozen=True, eq=False)
class DestinationQuery(PrefixQuery[pa.Table]):
    top: int

    activity = "Ranking destinations"

    @property
    def options(self) -> object:
        return self.top

    def answer(
        self, model: AnyModel, history: History[Any], trips: Int64s, tally: Counter[str]
    ) -> pa.Table:
        prefixes = self.prefixes.take(trips)
        return model.predict(history, prefixes, self.top, tally).table(prefixes)


class RecoveryQuery(PrefixQuery[pa.Table]):
    activity = "Filling gaps"

    def answer(
        self, model: AnyModel, history: History[Any], trips: Int64s, tally: Counter[str]
    ) -> pa.Table:
        prefixes = self.prefixes.take(trips)
        return model.recover(history, prefixes).table(prefixes)


@dataclass(frozen=True, eq=False)
class ScoredDestinationQuery(PrefixQuery[TripMeasures], ScoredQuery[TripMeasures]):
    truth: Located

    def answer(
        self, model: AnyModel, history: History[Any], trips: Int64s, tally: Counter[str]
    ) -> TripMeasures:
        ranked = model.predict(history, self.prefixes.take(trips), max(DEPTHS), tally)
        return measure_answers(ranked, self.truth.take(trips))

    def measures(self, shards: Sequence[TripMeasures]) -> dict[str, UserMeasure]:
        values = {name: np.concatenate([shard[name] for shard in shards]) for name in TITLES}
        scores = TripScores(self.prefixes.ids, self.prefixes.user, values)
        return {name: scores.by_user(name) for name in TITLES}
