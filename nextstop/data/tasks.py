"""What a forecaster may see and what it is asked. All masking happens here."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from nextstop.arrays import Bools, Int64s, offsets_of
from nextstop.data.preprocessing.calendar import infer_days_off
from nextstop.data.seeding import sample_users
from nextstop.data.trajectories import Records, Slots, Trajectories
from nextstop.errors import InputError

Protocol = Literal["masked", "forecast", "next-step"]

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
    private: bool = False
    """Whether the answers will be published, so that no user may lend their places to another."""

    @classmethod
    def of(
        cls,
        history: Trajectories,
        days: range,
        users: Int64s,
        record_times: Slots | None = None,
    ) -> Task:
        n_days = max(days.stop, int(history.day.max(initial=0)) + 1)
        times = [history, record_times] if record_times else [history]
        return cls(history, days, users, record_times, infer_days_off(history.grid, times, n_days))

    def slots(self, users: Int64s) -> Slots:
        """The slots asked for these users."""
        if self.record_times is not None:
            return self.record_times.take(users)
        grid = self.history.grid
        day, slot = np.divmod(np.arange(len(self.days) * grid.slots_per_day), grid.slots_per_day)
        return Slots(
            grid,
            self.history.ids.take(users),
            offsets_of(np.full(len(users), len(day))),
            np.tile((day + self.days.start).astype(np.int16), len(users)),
            np.tile(slot.astype(np.int16), len(users)),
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
        digest.update(self.users.tobytes())
        for rows in filter(None, [history, self.record_times]):
            for name in ("offsets", *rows.row_types):
                digest.update(getattr(rows, name))
        return digest.hexdigest()

    @property
    def rows_per_user(self) -> float:
        """How many slots are asked for a user, on average."""
        if self.record_times is None:
            return len(self.days) * self.history.grid.slots_per_day
        return self.record_times.n_rows / max(len(self.users), 1)

    @cached_property
    def cell_visits(self) -> Int64s:
        """The history's records in each cell, indexed `[x, y]`. Shape (width + 1, height + 1)."""
        return self.history.cell_visits()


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
    if first_day is None:
        first_day = known.stop
    elif not known.start < first_day <= known.stop + MAX_FORECAST_DAYS:
        raise InputError(
            f"--from is day {first_day}, and the data has days {known.start}..{known.stop - 1}. "
            f"Start after its first day, and at most {MAX_FORECAST_DAYS} days after its last."
        )
    else:
        history = history.where(history.day < first_day)
    return Task.of(history, range(first_day, first_day + days), np.arange(records.n_users))


def training_task(records: Records) -> Task:
    """Ask nothing yet: a model fitted on this must serve any later question."""
    history = records.observed()
    end = _observed_days(history).stop
    return Task.of(history, range(end, end), np.empty(0, np.int64))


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
    active = np.flatnonzero(observed.times().where(late).counts)
    if users is None:
        users = min(MAX_HIDDEN_USERS, len(active) // 2 if protocol == "masked" else len(active))
    chosen = np.zeros(observed.n_users, np.bool_)
    chosen[sample_users(observed.ids, active, max(users, 1), seed)] = True
    hidden = late & np.repeat(chosen, observed.counts)
    truth = observed.where(hidden)
    history = observed.where(~hidden if protocol == "masked" else ~late)
    record_times = None if protocol == "forecast" else truth.times()
    return Task.of(history, period, np.flatnonzero(chosen), record_times), truth


def _observed_days(observed: Trajectories) -> range:
    if not observed.n_rows:
        raise InputError("every row is masked, so there is no history to learn from.")
    return range(int(observed.day.min()), int(observed.day.max()) + 1)
