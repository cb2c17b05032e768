"""The questions that can be put to a city's records. All masking happens here.

A question is decided once, from a census. It then makes a task of any partition of the users.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from nextstop.arrays import Bools, Int64s
from nextstop.data.partitions.census import Census, span_of
from nextstop.data.partitions.loading import InMemory, Partition, map_partitions
from nextstop.data.partitions.stages import IN_PROCESS, Stages
from nextstop.data.preprocessing.horizon import next_time
from nextstop.data.seeding import sample_users
from nextstop.data.tasks import Task, sample_share
from nextstop.data.trajectories import Evidence, Presence, Records, Slots, Trajectories
from nextstop.errors import InputError

Protocol = Literal["masked", "forecast", "next-step"]

MAX_FORECAST_DAYS = 366
MAX_HIDDEN_USERS = 3000
"""As many users as the challenge masks in a city."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Question:
    """It asks nothing yet: a model fitted on its task must serve any later question."""

    days: range
    sample_share: float
    first_slot: int = 0
    private: bool = False

    @classmethod
    def training(cls, census: Census) -> Question:
        return Question(days=range(census.days.stop, census.days.stop), sample_share=_share(census))

    def task(self, records: Trajectories) -> Task:
        """The task of these users, which has yet to be told of their city's population."""
        return self._task(records.observed(), np.empty(0, np.int64), None)

    def _task(self, history: Trajectories, users: Int64s, times: Slots | None) -> Task:
        return Task(
            history,
            self.days,
            users,
            times,
            first_slot=self.first_slot,
            private=self.private,
            sample_share=self.sample_share,
        )


class MaskedRows(Question):
    """Asks for the masked rows, from all the others."""

    @classmethod
    def of(cls, census: Census) -> MaskedRows:
        if not census.masked.any():
            raise InputError(
                "nothing to predict: no row is masked with x = y = 999. "
                "Use --days N to forecast the N days after the data."
            )
        _ = census.days  # It refuses a city with no history.
        return cls(days=span_of(census.masked), sample_share=_share(census))

    def task(self, records: Trajectories) -> Task:
        assert isinstance(records, Records)
        times = records.times().where(records.masked)
        return self._task(records.observed(), np.flatnonzero(times.counts), times)


@dataclass(frozen=True, kw_only=True, eq=False)
class NextDays(Question):
    """Asks for every slot of some days, for every user."""

    hides_later: bool

    @classmethod
    def of(cls, census: Census, days: int, first_day: int | None = None) -> NextDays:
        """By default the days are those after the last known place."""
        if not 1 <= days <= MAX_FORECAST_DAYS:
            raise InputError(f"--days is {days}, outside 1..{MAX_FORECAST_DAYS}.")
        known, day = census.days, census.grid.slots_per_day
        if first_day is None:
            start = next_time(census.recorded, census.grid) if census.recorded else known.stop * day
        elif known.start < first_day <= known.stop + MAX_FORECAST_DAYS:
            start = first_day * day
        else:
            raise InputError(
                f"--from is day {first_day}, and the data has days {known[0]}..{known[-1]}. "
                f"Start after its first day, and at most {MAX_FORECAST_DAYS} days after its last."
            )
        first_day, first_slot = divmod(start, day)
        return cls(
            days=range(first_day, first_day + days + (first_slot > 0)),
            sample_share=_share(census),
            first_slot=first_slot,
            hides_later=start < known.stop * day,
        )

    def task(self, records: Trajectories) -> Task:
        history = records.observed()
        if self.hides_later:
            history = history.before(self.days.start * history.grid.slots_per_day + self.first_slot)
        return self._task(history, np.arange(history.n_users), None)


@dataclass(frozen=True, kw_only=True, eq=False)
class HiddenDays(Question):
    """Hides the last days of a sample of users, and asks for them.

    `masked` leaves their record times, and other users' records, in view. `forecast` hides
    everything after the cut. `next-step` leaves their record times only; its predictor is shown
    each hidden row after answering for it.
    """

    protocol: Protocol
    ids: pa.Array

    @classmethod
    def of(
        cls,
        partitions: Sequence[Partition],
        census: Census,
        stages: Stages,
        days: int,
        protocol: Protocol,
        users: int | None,
        seed: int,
    ) -> HiddenDays:
        """At most `users` users: by default `MAX_HIDDEN_USERS`, and under `masked` only half."""
        known = census.days
        if len(known) == 1:
            raise InputError(
                "the data has places on one day only, so there is no later day to hide."
            )
        if not 1 <= days < len(known):
            raise InputError(
                f"cannot hide {days} days: the data has places on {len(known)} days. "
                f"Use --days with at most {len(known) - 1}."
            )
        period = range(known.stop - days, known.stop)
        stage = partial(_active_users, period, users or MAX_HIDDEN_USERS, seed)
        counts, drawn = zip(
            *map_partitions(stage, partitions, stages, "Drawing users"), strict=True
        )
        if users is None:
            users = min(MAX_HIDDEN_USERS, sum(counts) // (2 if protocol == "masked" else 1))
        ids = pa.concat_arrays(drawn)
        ids = ids.take(sample_users(ids, np.arange(len(ids)), max(users, 1), seed))
        return cls(days=period, sample_share=_share(census), protocol=protocol, ids=ids)

    def task(self, records: Trajectories) -> Task:
        observed = records.observed()
        chosen, hidden = self._hidden(observed)
        if self.protocol == "masked":
            history = observed.where(~hidden)
        else:
            history = observed.before(self.days.start * observed.grid.slots_per_day)
        times = None if self.protocol == "forecast" else self.truth(observed).times()
        return self._task(history, np.flatnonzero(chosen), times)

    def truth(self, records: Trajectories) -> Trajectories:
        """The hidden rows that are scored."""
        observed = records.observed()
        return observed.where(self._hidden(observed)[1] & _is_sure(observed))

    def _hidden(self, observed: Trajectories) -> tuple[Bools, Bools]:
        """Whether each user is one of those asked about, and whether each row is hidden."""
        chosen = np.asarray(pc.is_in(observed.ids, self.ids))
        return chosen, (observed.day >= self.days.start) & np.repeat(chosen, observed.counts)


def _active_users(days: range, most: int, seed: int, records: Trajectories) -> tuple[int, pa.Array]:
    """How many users could be scored on these days, and the ids of the first that are drawn."""
    observed = records.observed()
    late = observed.times().where((observed.day >= days.start) & _is_sure(observed))
    active = np.flatnonzero(late.counts)
    return len(active), observed.ids.take(sample_users(observed.ids, active, most, seed))


def _is_sure(observed: Trajectories) -> Bools | bool:
    """A guess is not scored, nor a silence of days, in which the device may have lain at home."""
    return observed.evidence <= Evidence.SHORT_SILENCE if isinstance(observed, Presence) else True


def _share(census: Census) -> float:
    return sample_share(census.n_users, census.n_rows)


def masked_task(records: Records) -> Task:
    """`MaskedRows` for a whole city in memory, as are the three functions below."""
    return MaskedRows.of(Census.of(records)).task(records).alone()


def forecast_task(records: Records, days: int, first_day: int | None = None) -> Task:
    return NextDays.of(Census.of(records), days, first_day).task(records).alone()


def training_task(records: Records) -> Task:
    return Question.training(Census.of(records)).task(records).alone()


def hold_out(
    observed: Trajectories, days: int, protocol: Protocol, users: int | None = None, seed: int = 0
) -> tuple[Task, Trajectories]:
    """The task, and the hidden rows."""
    city = [InMemory(observed)], Census.of(observed), IN_PROCESS
    question = HiddenDays.of(*city, days, protocol, users, seed)
    return question.task(observed).alone(), question.truth(observed)
