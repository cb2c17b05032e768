"""What a forecaster may see and what it is asked. All masking happens here."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np

from nextstop.arrays import Bools, Int64s, offsets_of
from nextstop.data.preprocessing.calendar import infer_days_off
from nextstop.data.preprocessing.countries import by_country, home_zones
from nextstop.data.preprocessing.horizon import next_time
from nextstop.data.seeding import sample_users
from nextstop.data.trajectories import CellCounts, Evidence, Presence, Records, Slots, Trajectories
from nextstop.errors import InputError

Protocol = Literal["masked", "forecast", "next-step"]

STALE_DAYS = 14
MIN_PRIVATE_USERS = 5
"""Published counts show no sign of a country's calendar unless this many users keep it."""
PARTITION_ROWS = 1 << 22
MAX_FORECAST_DAYS = 366
MAX_HIDDEN_USERS = 3000
"""As many users as the challenge masks in a city."""


@dataclass(frozen=True, eq=False)
class Task:
    """One city's question. Users are numbered as in `history` throughout."""

    history: Trajectories
    """Every record that may be seen. With `record_times`, that includes other users' futures."""
    days: range
    """The period asked about. Empty when a model is trained for questions not yet known."""
    users: Int64s
    """The users asked about, ascending."""
    record_times: Slots | None
    """When each user has a hidden record. None asks for every slot of `days` instead."""
    days_off: Bools
    """Whether each day from 0 to the last one seen or asked about is a day off."""
    first_slot: int = 0
    """A forecast that begins within a day begins at this slot, and ends before it on the last."""
    private: bool = False
    """Whether the answers will be published, so that no user may lend their places to another."""
    home_zones: dict[str, Int64s] = field(default_factory=dict)
    """The users who live in each time zone, where the history is of presence on a map."""

    @classmethod
    def of(
        cls,
        history: Trajectories,
        days: range,
        users: Int64s,
        record_times: Slots | None = None,
        first_slot: int = 0,
    ) -> Task:
        zones = home_zones(history) if isinstance(history, Presence) else {}
        country = next(iter(by_country(zones, history.n_users))) if zones else None
        days_off = _days_off(history, days, record_times, country)
        return cls(history, days, users, record_times, days_off, first_slot, home_zones=zones)

    @cached_property
    def by_country(self) -> list[tuple[Int64s, Task]]:
        """The users of each country, and the same question for them alone, with their days off."""
        least = MIN_PRIVATE_USERS if self.private else 1
        groups = by_country(self.home_zones, self.history.n_users, least) if self.home_zones else {}
        if len(groups) < 2:
            return [(np.arange(self.history.n_users), self)]
        return [(members, self._of_country(members, name)) for name, members in groups.items()]

    def _of_country(self, members: Int64s, country: str | None) -> Task:
        history = self.history.take(members)
        times = self.record_times and self.record_times.take(members)
        asked = np.flatnonzero(np.isin(members, self.users))
        days_off = _days_off(history, self.days, times, country)
        return Task(history, self.days, asked, times, days_off, self.first_slot, self.private)

    @property
    def times(self) -> range:
        """The period asked about, in slots from the start of day 0."""
        day = self.history.grid.slots_per_day
        return range(
            self.days.start * day + self.first_slot, self.days.stop * day - -self.first_slot % day
        )

    @cached_property
    def stale_users(self) -> Int64s:
        """The users of a forecast who were last seen over `STALE_DAYS` days before it begins."""
        is_stale = self.history.last_days(self.users) < self.days.start - STALE_DAYS
        return np.compress(is_stale & (self.record_times is None), self.users)

    @property
    def has_several_clocks(self) -> bool:
        return len(self.home_zones) > 1 and not self.history.grid.timezone

    def slots(self, users: Int64s) -> Slots:
        """The slots asked for these users."""
        if self.record_times is not None:
            return self.record_times.take(users)
        grid = self.history.grid
        day, slot = np.array(np.divmod(self.times, grid.slots_per_day), np.int16)
        offsets = offsets_of(np.full(len(users), len(day)))
        return Slots(
            grid,
            self.history.ids.take(users),
            offsets,
            np.tile(day, len(users)),
            np.tile(slot, len(users)),
        )

    def partitions(self) -> Iterator[Task]:
        """The same question for each run of whole users, who are numbered from 0 in it."""
        for first, stop in self.history.partitions(PARTITION_ROWS):
            yield replace(
                self,
                history=self.history.between(first, stop),
                users=self.users[slice(*np.searchsorted(self.users, [first, stop]))] - first,
                record_times=self.record_times and self.record_times.between(first, stop),
            )

    def sha256(self) -> str:
        """A hash of what may be seen and what is asked."""
        history = self.history
        digest = hashlib.sha256(f"{history.grid.model_dump_json()} {self.days}".encode())
        digest.update(str(history.ids.to_pylist()).encode())
        digest.update(self.users.tobytes() + bytes(self.first_slot))
        for rows in filter(None, [history, self.record_times]):
            for name in ("offsets", *rows.row_types):
                digest.update(getattr(rows, name))
        return digest.hexdigest()

    @property
    def rows_per_user(self) -> float:
        """How many slots are asked for a user, on average."""
        if self.record_times is None:
            return len(self.times)
        return self.record_times.n_rows / max(len(self.users), 1)

    @cached_property
    def cell_visits(self) -> CellCounts:
        """The history's records in each cell."""
        return self.history.cell_visits()


def _days_off(
    history: Trajectories, days: range, record_times: Slots | None, country: str | None
) -> Bools:
    n_days = max(days.stop, int(history.day.max(initial=0)) + 1)
    times = [history, record_times] if record_times else [history]
    return infer_days_off(history.grid, times, n_days, country)


def masked_task(records: Records) -> Task:
    """Ask for the masked rows, from all the others."""
    if not records.masked.any():
        raise InputError(
            "nothing to predict: no row is masked with x = y = 999. "
            "Use --days N to forecast the N days after the data."
        )
    history, times = records.observed(), records.times().where(records.masked)
    _observed_days(history)
    period = range(int(times.day.min()), int(times.day.max()) + 1)
    return Task.of(history, period, np.flatnonzero(times.counts), times)


def forecast_task(records: Records, days: int, first_day: int | None = None) -> Task:
    """Ask for every slot of `days` days, by default those after the last known place."""
    if not 1 <= days <= MAX_FORECAST_DAYS:
        raise InputError(f"--days is {days}, outside 1..{MAX_FORECAST_DAYS}.")
    history = records.observed()
    known = _observed_days(history)
    day = history.grid.slots_per_day
    if first_day is not None and not known.start < first_day <= known.stop + MAX_FORECAST_DAYS:
        raise InputError(
            f"--from is day {first_day}, and the data has days {known.start}..{known.stop - 1}. "
            f"Start after its first day, and at most {MAX_FORECAST_DAYS} days after its last."
        )
    if first_day is not None:
        start = first_day * day
    else:
        start = next_time(history) if isinstance(history, Presence) else known.stop * day
    if start < known.stop * day:
        history = history.before(start)
    first_day, first_slot = divmod(start, day)
    period = range(first_day, first_day + days + (first_slot > 0))
    return Task.of(history, period, np.arange(records.n_users), first_slot=first_slot)


def training_task(records: Records) -> Task:
    """Ask nothing yet: a model fitted on this must serve any later question."""
    history = records.observed()
    end = _observed_days(history).stop
    return Task.of(history, range(end, end), np.empty(0, np.int64))


def training_tasks(tasks: Iterable[Task]) -> list[Task]:
    """What a forecaster is fitted on: each country of each city."""
    return [part for task in tasks for _, part in task.by_country]


def hold_out(
    observed: Trajectories, days: int, protocol: Protocol, users: int | None = None, seed: int = 0
) -> tuple[Task, Trajectories]:
    """Hide the last `days` days of a sample of users. Returns the task and the hidden rows.

    `masked` leaves their record times, and other users' records, in view. `forecast` hides
    everything after the cut. `next-step` leaves their record times only; its predictor is shown
    each hidden row after answering for it. The sample has at most `users` users: by default
    `MAX_HIDDEN_USERS`, and under `masked` no more than half.
    """
    known = _observed_days(observed)
    if len(known) == 1:
        raise InputError("the data has places on one day only, so there is no later day to hide.")
    if not 1 <= days < len(known):
        raise InputError(
            f"cannot hide {days} days: the data has places on {len(known)} days. "
            f"Use --days with at most {len(known) - 1}."
        )
    period = range(known.stop - days, known.stop)
    late = observed.day >= period.start
    # A guess is not scored, nor a silence of days, in which the device may have lain at home.
    sure = observed.evidence <= Evidence.SHORT_SILENCE if isinstance(observed, Presence) else True
    active = np.flatnonzero(observed.times().where(late & sure).counts)
    if users is None:
        users = min(MAX_HIDDEN_USERS, len(active) // 2 if protocol == "masked" else len(active))
    chosen = np.zeros(observed.n_users, np.bool_)
    chosen[sample_users(observed.ids, active, max(users, 1), seed)] = True
    hidden = late & np.repeat(chosen, observed.counts)
    truth = observed.where(hidden & sure)
    cut = period.start * observed.grid.slots_per_day
    history = observed.where(~hidden) if protocol == "masked" else observed.before(cut)
    record_times = None if protocol == "forecast" else truth.times()
    return Task.of(history, period, np.flatnonzero(chosen), record_times), truth


def _observed_days(observed: Trajectories) -> range:
    if not observed.n_rows:
        raise InputError("every row is masked, so there is no history to learn from.")
    return range(int(observed.day.min()), int(observed.day.max()) + 1)
