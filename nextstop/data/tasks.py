"""What a forecaster may see and what it is asked."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from nextstop.arrays import Bools, Int64s, offsets_of
from nextstop.data.partitions import blocks
from nextstop.data.preprocessing.calendar import infer_days_off
from nextstop.data.preprocessing.countries import by_country, countries_of, home_zones
from nextstop.data.seeding import user_seeds
from nextstop.data.trajectories import CellCounts, Presence, Slots, Trajectories

STALE_DAYS = 14
MIN_PRIVATE_USERS = 5
"""Published counts show no sign of a country's calendar unless this many users keep it."""
SAMPLE_USERS, SAMPLE_ROWS = 10_000, 8_000_000
"""About the most that models are fitted on, and that days off are told from."""


def sample_share(n_users: int, n_rows: int) -> float:
    return min(1.0, SAMPLE_USERS / max(n_users, 1), SAMPLE_ROWS / max(n_rows, 1))


@dataclass(frozen=True, eq=False)
class Task:
    """One city's question, for all of its users or some. They are numbered as in `history`."""

    history: Trajectories
    """Every record that may be seen. With `record_times`, that includes other users' futures."""
    days: range
    """The period asked about. Empty when a model is trained for questions not yet known."""
    users: Int64s
    """The users asked about, ascending."""
    record_times: Slots | None
    """When each user has a hidden record. None asks for every slot of `days` instead."""
    days_off: Bools = field(default_factory=lambda: np.empty(0, np.bool_))
    """Whether each day from 0 to the last one seen or asked about is a day off."""
    first_slot: int = 0
    """A forecast that begins within a day begins at this slot, and ends before it on the last."""
    private: bool = False
    """Whether the answers will be published, so that no user may lend their places to another."""
    sample_share: float = 1.0
    """The share of the city's users who are in its `sample`."""
    population: Population | None = None
    """What is known of all the city's users. Models never see a task without it."""

    @classmethod
    def of(
        cls, history: Trajectories, days: range, users: Int64s, record_times: Slots | None = None
    ) -> Task:
        """The task of a whole city."""
        share = sample_share(history.n_users, history.n_rows)
        return cls(history, days, users, record_times, sample_share=share).alone()

    def alone(self) -> Task:
        """This task, given that it holds all of the city's users."""
        return self.within(Population.of([Profile.of(self)], self.sample))

    def within(self, population: Population) -> Task:
        largest = next(iter(population.countries.values()))
        return replace(self, population=population, days_off=largest.days_off)

    def take(self, members: Int64s) -> Task:
        """The same question for these users alone, ascending, who are numbered from 0 in it."""
        return replace(
            self,
            history=self.history.take(members),
            users=np.flatnonzero(np.isin(members, self.users)),
            record_times=self.record_times and self.record_times.take(members),
        )

    @cached_property
    def sample(self) -> Task:
        """The users that models are fitted on. An id alone decides, given `sample_share`."""
        if self.sample_share >= 1:
            return self
        is_drawn = user_seeds(self.history.ids, 0) < self.sample_share * 2**32
        return replace(self.take(np.flatnonzero(is_drawn)), sample_share=1.0)

    @classmethod
    def concatenate(cls, parts: Sequence[Task]) -> Task:
        """The users of every part, one part after another."""
        first, history = parts[0], type(parts[0].history).concatenate([p.history for p in parts])
        starts = offsets_of(np.array([part.history.n_users for part in parts]))
        users = np.concatenate([p.users + start for p, start in zip(parts, starts, strict=False)])
        times = [part.record_times for part in parts if part.record_times]
        return replace(
            first,
            history=history,
            users=users,
            record_times=Slots.concatenate(times) if times else None,
        )

    @cached_property
    def home_zones(self) -> dict[str, Int64s]:
        """The users who live in each time zone, where the history is of presence on a map."""
        return home_zones(self.history) if isinstance(self.history, Presence) else {}

    @cached_property
    def by_country(self) -> dict[str | None, tuple[Int64s, Task]]:
        """The users of each country, and the same question for them alone, with their days off."""
        countries = self._population.countries
        if len(countries) == 1:
            return dict.fromkeys(countries, (np.arange(self.history.n_users), self))
        groups = by_country(self.home_zones, self.history.n_users, list(countries))
        return {
            name: (members, self.take(members).within(self._population.of_country(name)))
            for name, members in groups.items()
        }

    def of_country(self, name: str | None) -> Task:
        """Its part of `by_country`, even if that has no user."""
        if name in self.by_country:
            return self.by_country[name][1]
        return self.take(np.empty(0, np.int64)).within(self._population.of_country(name))

    @property
    def times(self) -> range:
        """The period asked about, in slots from the start of day 0."""
        day = self.history.grid.slots_per_day
        first, stop = self.days.start * day, self.days.stop * day
        return range(first + self.first_slot, stop - (-self.first_slot) % day)

    @cached_property
    def stale_users(self) -> Int64s:
        """The users of a forecast who were last seen over `STALE_DAYS` days before it begins."""
        is_stale = self.history.last_days(self.users) < self.days.start - STALE_DAYS
        return np.compress(is_stale & (self.record_times is None), self.users)

    @property
    def has_several_clocks(self) -> bool:
        return self._population.n_zones > 1 and not self.history.grid.timezone

    def slots(self, users: Int64s) -> Slots:
        """The slots asked for these users."""
        if self.record_times is not None:
            return self.record_times.take(users)
        grid, ids = self.history.grid, self.history.ids.take(users)
        day, slot = np.array(np.divmod(self.times, grid.slots_per_day), np.int16)
        offsets = offsets_of(np.full(len(users), len(day)))
        return Slots(grid, ids, offsets, np.tile(day, len(users)), np.tile(slot, len(users)))

    def partitions(self) -> Iterator[Task]:
        """The same question for each run of whole users, who are numbered from 0 in it."""
        for first, stop in self.history.partitions(blocks.PARTITION_ROWS):
            yield replace(
                self,
                history=self.history.between(first, stop),
                users=self.users[slice(*np.searchsorted(self.users, [first, stop]))] - first,
                record_times=self.record_times and self.record_times.between(first, stop),
            )

    def sha256(self) -> str:
        """A hash of what may be seen and what is asked, as the formats of version 1 have it."""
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
            return len(self.times)
        return self.record_times.n_rows / max(len(self.users), 1)

    @cached_property
    def cell_visits(self) -> CellCounts:
        """All of the city's records in each cell."""
        return CellCounts.sum([country.visits for country in self._population.countries.values()])

    @property
    def _population(self) -> Population:
        assert self.population is not None
        return self.population


class Profile(NamedTuple):
    """What one partition adds to a `Population`. Data that is not on a map has the zone ""."""

    users: Counter[str]
    """By the time zone in which they live."""
    visits: dict[str, CellCounts]
    n_days: int

    @classmethod
    def of(cls, task: Task) -> Profile:
        history, zones = task.history, task.home_zones
        if len(zones) > 1:
            visits = {zone: history.take(users).cell_visits() for zone, users in zones.items()}
        else:
            visits = {next(iter(zones), ""): history.cell_visits()}
        users = Counter({zone: len(members) for zone, members in zones.items()})
        return cls(users, visits, max(task.days.stop, int(history.day.max(initial=0)) + 1))


class Country(NamedTuple):
    days_off: Bools
    visits: CellCounts


@dataclass(frozen=True, eq=False)
class Population:
    """What no one partition of a city can tell."""

    countries: Mapping[str | None, Country]
    """The largest first. Data that is not on a map has the one country None."""
    n_zones: int

    @classmethod
    def of(cls, profiles: Sequence[Profile], sample: Task) -> Population:
        users = sum((profile.users for profile in profiles), Counter[str]())
        country_of = countries_of(users, MIN_PRIVATE_USERS if sample.private else 1)
        names, n_days = list(dict.fromkeys(country_of.values())), max(p.n_days for p in profiles)
        groups = by_country(sample.home_zones, sample.history.n_users, names) if names[1:] else {}
        countries = {}
        for name in names:
            own = sample.take(groups.get(name, np.empty(0, np.int64))) if groups else sample
            times = list(filter(None, [own.history, own.record_times]))
            visits = [
                counts
                for profile in profiles
                for zone, counts in profile.visits.items()
                if country_of.get(zone, names[0]) == name
            ]
            days_off = infer_days_off(own.history.grid, times, n_days, name)
            countries[name] = Country(days_off, CellCounts.sum(visits))
        return cls(countries, len(users))

    def of_country(self, name: str | None) -> Population:
        return replace(self, countries={name: self.countries[name]})
