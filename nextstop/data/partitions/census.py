"""The counts from which the period of a question is decided."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from nextstop.arrays import Int64s, padded_sum
from nextstop.data.grid import Grid
from nextstop.data.partitions.loading import Partition, map_partitions
from nextstop.data.partitions.stages import Stages
from nextstop.data.preprocessing.horizon import recorded_times
from nextstop.data.trajectories import Presence, Records, Trajectories
from nextstop.errors import InputError


@dataclass(frozen=True, eq=False)
class Census:
    grid: Grid
    n_users: int
    n_rows: int
    placed: Int64s
    """The users with a known place on each day from 0."""
    masked: Int64s
    """The users with a masked row on each day."""
    recorded: dict[str, Int64s]
    """The `recorded_times` of presence on a map."""

    @classmethod
    def of(cls, records: Trajectories) -> Census:
        masked = records.masked if isinstance(records, Records) else np.zeros(records.n_rows, bool)
        begins = np.ones(records.n_rows + 1, np.bool_)
        begins[1:-1] = (records.day[1:] != records.day[:-1]) | (masked[1:] != masked[:-1])
        begins[records.offsets] = True
        runs = np.flatnonzero(begins[:-1])
        keys = np.searchsorted(records.offsets, runs, "right") << 16 | records.day[runs]
        placed, hidden = (
            np.bincount(own[np.diff(own, prepend=-1) > 0] & 0xFFFF)
            for own in (keys[~masked[runs]], keys[masked[runs]])
        )
        recorded = recorded_times(records) if isinstance(records, Presence) else {}
        return cls(records.grid, records.n_users, records.n_rows, placed, hidden, recorded)

    @classmethod
    def over(cls, partitions: Sequence[Partition], stages: Stages) -> Census:
        parts = list(map_partitions(cls.of, partitions, stages, "Counting records"))
        zones = sorted({zone for part in parts for zone in part.recorded})
        return cls(
            parts[0].grid,
            sum(part.n_users for part in parts),
            sum(part.n_rows for part in parts),
            padded_sum([part.placed for part in parts]),
            padded_sum([part.masked for part in parts]),
            {z: padded_sum([p.recorded[z] for p in parts if z in p.recorded]) for z in zones},
        )

    @property
    def days(self) -> range:
        """From the first to the last day with a known place."""
        if not self.placed.any():
            raise InputError("every row is masked, so there is no history to learn from.")
        return span_of(self.placed)


def span_of(counts: Int64s) -> range:
    """From the first count that is not zero to the last."""
    filled = np.flatnonzero(counts)
    return range(int(filled[0]), int(filled[-1]) + 1)
