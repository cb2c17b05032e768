"""Build the network's input from the flat arrays, one batch at a time."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self, cast

import numpy as np

from nextstop.arrays import Bools, Float32s, Int64s, offsets_of, read_only
from nextstop.compiled import kernel
from nextstop.models.adversarial.candidates import find_candidates, slots_between, time_weights
from nextstop.models.adversarial.settings import AdversarialSettings
from nextstop.models.adversarial.timelines import ROW, Queries, Rows, Timelines
from nextstop.models.training import Arrays

STALE_SHARE = 0.3
"""Without feedback, the share of examples whose window ends early, to mimic a far forecast."""
MAX_STALE_RECORDS = 250


def make_inputs(timelines: Timelines, queries: Queries, settings: AdversarialSettings) -> Arrays:
    """Build the generator's input for each query."""
    rows, target = read_only(timelines.rows, cast(type[np.void], ROW)), queries.target
    window, hours = _windows(rows, queries, settings.window, timelines.slots_per_day)
    kind = target["kind"].astype(np.int64)
    batch: Arrays = {
        "window": window,
        "hours": hours,
        "slot": target["slot"].astype(np.int64),
        "kind": kind if settings.record_times else kind % 7,
    }
    if settings.head == "choice":
        by_time = time_weights(timelines.slots_per_day)
        chosen, batch["features"] = find_candidates(rows, queries, by_time, settings.candidates)
        batch["empty"] = chosen < 0
        batch["candidates"], batch["places"] = _cells(rows, chosen)
    return batch


@dataclass(frozen=True, eq=False)
class WindowExamples:
    """Examples for training: `counts[u]` records of user `u`, after their first `skipped[u]`."""

    timelines: Timelines
    settings: AdversarialSettings
    skipped: Int64s
    counts: Int64s

    def take(self, users: Int64s) -> Self:
        timelines = self.timelines.take(users)
        return replace(
            self, timelines=timelines, skipped=self.skipped[users], counts=self.counts[users]
        )

    def only(self, users: Bools) -> Self:
        """Keep only these users' examples, without copying any records."""
        return replace(self, counts=self.counts * users)

    def batch(self, examples: Int64s, random: np.random.Generator) -> Arrays:
        user = np.searchsorted(self._offsets, examples, side="right") - 1
        start = self.timelines.offsets[user]
        earlier = self.skipped[user] + examples - self._offsets[user]
        target, end = self.timelines.rows[start + earlier], start + earlier
        if not self.settings.feedback:
            stale = random.random(len(examples)) < STALE_SHARE
            end -= stale * random.integers(np.minimum(earlier // 2, MAX_STALE_RECORDS) + 1)
        batch = make_inputs(self.timelines, Queries(target, start, end, end), self.settings)
        return batch | {"truth": np.stack([target["x"], target["y"]], axis=1, dtype=np.float32)}

    @cached_property
    def _offsets(self) -> Int64s:
        return offsets_of(self.counts)


@kernel
def _windows(
    rows: Rows, queries: Queries, window: int, slots_per_day: int
) -> tuple[Float32s, Float32s]:
    """Return the cells of each query's latest records, and their ages in hours.

    Shapes (n, window, 2) and (n, window). A history that is too short repeats its first record.
    """
    target, start, _, end = queries
    cells = np.empty((len(target), window, 2), np.float32)
    hours = np.empty((len(target), window), np.float32)
    for i in range(len(target)):
        for position in range(window):
            record = rows[max(end[i] - window + position, start[i])]
            cells[i, position, 0], cells[i, position, 1] = record.x, record.y
            age = slots_between(record, target[i], slots_per_day)
            hours[i, position] = age * 24 / slots_per_day
    return cells, hours


@kernel
def _cells(rows: Rows, chosen: Int64s) -> tuple[Float32s, Int64s]:
    """Look up the cells and places of the chosen rows. An empty entry repeats the first."""
    cells, places = np.empty((*chosen.shape, 2), np.float32), np.empty_like(chosen)
    for i in range(len(chosen)):
        for entry in range(chosen.shape[1]):
            record = rows[chosen[i, entry] if chosen[i, entry] >= 0 else chosen[i, 0]]
            cells[i, entry, 0], cells[i, entry, 1] = record.x, record.y
            places[i, entry] = record.place
    return cells, places
