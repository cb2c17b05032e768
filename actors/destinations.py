"""The jobs that a worker does for one shard of prefixes: rank, fill gaps, or score."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa

from nextstop.arrays import Float64s, Int64s
from nextstop.data.trips.answers import Located
from nextstop.data.trips.trips import Trips
from nextstop.metrics.destinations import DEPTHS, measure_answers
from nextstop.models.destination import DestinationModel, History


@dataclass(frozen=True, eq=False)
class PrefixJob:
    """What the jobs share: a fitted model, a history that it has prepared, and the prefixes."""

    model: DestinationModel[Any, Any]
    past: History[Any]
    prefixes: Trips
    gpu: bool

    @cached_property
    def placed_model(self) -> DestinationModel[Any, Any]:
        """The model on this worker's device, which the driver may not have."""
        if self.gpu:
            self.model.use_gpu()
        return self.model


@dataclass(frozen=True, eq=False)
class RankJob(PrefixJob):
    top: int

    def __call__(self, shard: Int64s) -> tuple[pa.Table, Counter[str]]:
        """The shard's rows of the output, and its counts of notable cases."""
        prefixes, tally = self.prefixes.take(shard), Counter[str]()
        ranked = self.placed_model.predict(self.past, prefixes, self.top, tally)
        return ranked.table(prefixes), tally


@dataclass(frozen=True, eq=False)
class RecoverJob(PrefixJob):
    def __call__(self, shard: Int64s) -> tuple[pa.Table, Counter[str]]:
        prefixes = self.prefixes.take(shard)
        return self.placed_model.recover(self.past, prefixes).table(prefixes), Counter()


@dataclass(frozen=True, eq=False)
class TripScoreJob(PrefixJob):
    truth: Located

    def __call__(self, shard: Int64s) -> tuple[dict[str, Float64s], Counter[str]]:
        tally = Counter[str]()
        ranked = self.placed_model.predict(self.past, self.prefixes.take(shard), max(DEPTHS), tally)
        return measure_answers(ranked, self.truth.take(shard)), tally
