"""The interface of models that say where an unfinished trip will end."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from nextstop.data.trips.answers import Ranked, Recovered
from nextstop.data.trips.history import EarlierTrips, Timeline
from nextstop.data.trips.trips import TripLayout, Trips
from nextstop.errors import InputError
from nextstop.models.base import Model
from nextstop.models.settings import Settings

LAYOUT_FILE = "layout.json"
NO_HISTORY = "prefixes whose user has no earlier trip"
NEW_PLACE = "prefixes that stop at a place which the history lacks"
ONE_POINT = "prefixes of one point"


@dataclass(frozen=True, eq=False)
class History[SummaryT]:
    """A history and what one model worked out from it. One read-only copy serves all workers."""

    timeline: Timeline
    pool: SummaryT

    @property
    def history(self) -> Trips:
        return self.timeline.history


class DestinationModel[SettingsT: Settings, SummaryT](Model[SettingsT], ABC):
    """Use: `fit` once, `prepare` once for any history, then `predict` any prefixes.

    An answer depends on the weights, the prefix and the trips that ended before it began: never
    on later trips of the history, nor on the other prefixes in the call. Every prefix gets one.
    """

    has_recovery: ClassVar[bool] = False
    layout: TripLayout = TripLayout()
    """How the trips that it was fitted on were read, and so how others must be."""

    def fit(self, trips: Trips) -> None:
        """Learn what `weights` saves, from whole trips of two points or more."""
        self.layout = trips.layout
        self._fit(trips)

    def prepare(self, history: Trips) -> History[SummaryT]:
        timeline = Timeline.of(history)
        return History(timeline, self._pool(timeline))

    def predict(
        self,
        past: History[SummaryT],
        prefixes: Trips,
        top: int = 10,
        tally: Counter[str] | None = None,
    ) -> Ranked:
        """At most `top` destinations for each prefix. `tally` counts notable cases."""
        earlier = past.timeline.before(prefixes)
        if tally is not None:
            tally[NO_HISTORY] += int(np.sum(earlier.user < 0))
            tally[NEW_PLACE] += int(np.sum(past.timeline.stops_of(prefixes) < 0))
            tally[ONE_POINT] += int(np.sum(prefixes.lengths == 1))
        return self._predict(past, prefixes, earlier, top)

    def recover(self, past: History[SummaryT], prefixes: Trips) -> Recovered:
        """The points missing from the gaps of each prefix. Only for models with `has_recovery`."""
        self.check_recovery()
        return self._recover(past, prefixes, past.timeline.before(prefixes))

    def check_recovery(self) -> None:
        if not self.has_recovery:
            raise InputError(f"{self.name} does not fill gaps. For --recovered, use mtsa-sc.")

    @property
    def has_learned(self) -> bool:
        return bool(self._weights())

    def weights(self) -> dict[str, bytes]:
        return {LAYOUT_FILE: self.layout.model_dump_json().encode(), **self._weights()}

    def restore(self, weights: Mapping[str, bytes]) -> None:
        self.layout = TripLayout.model_validate_json(weights[LAYOUT_FILE])
        self._restore(weights)

    @abstractmethod
    def seconds_per_prefix(self) -> float:
        """A rough cost on one core. It sizes shards, and decides whether Ray is worth starting."""

    @abstractmethod
    def _pool(self, timeline: Timeline) -> SummaryT:
        """What all predictions from one history share: read-only arrays, or a tuple of them."""

    @abstractmethod
    def _predict(
        self, past: History[SummaryT], prefixes: Trips, earlier: EarlierTrips, top: int
    ) -> Ranked:
        """The answers, from no trip of the history but those that `earlier` allows."""

    def _recover(
        self, past: History[SummaryT], prefixes: Trips, earlier: EarlierTrips
    ) -> Recovered:
        raise NotImplementedError

    def _fit(self, trips: Trips) -> None:
        """A model that only counts a prefix's history has nothing to learn."""

    def _weights(self) -> dict[str, bytes]:
        return {}

    def _restore(self, weights: Mapping[str, bytes]) -> None:
        """Take back what `_weights` returned."""
