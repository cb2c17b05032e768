"""A question put to every partition of a city. The driver holds only its counts and a sample."""

import hashlib
import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from nextstop.arrays import Int64s, offsets_of
from nextstop.data.partitions.loading import Partition, map_partitions, on_loaded
from nextstop.data.partitions.stages import IN_PROCESS, Stages
from nextstop.data.questions import HiddenDays, Question
from nextstop.data.tasks import Population, Profile, Task
from nextstop.data.trajectories import Slots, Trajectories

DRAWN_SHARE, DRAWN_RUNS = 0.25, 8
"""A drawn sample is this share of the size of `sample`, in this many runs of users."""


class _Survey(NamedTuple):
    """What one partition tells the driver."""

    profile: Profile
    sample: Task
    first_id: Any
    n_users: int
    n_asked: int
    asked_rows: float
    stale_ids: pa.Array
    checksum: int


@dataclass(frozen=True, eq=False)
class PartitionedTask:
    """The users that it asks about are numbered from 0 through all partitions, by id."""

    partitions: Sequence[Partition]
    question: Question
    sample: Task
    """The users that models are fitted on. It has the grid, the days and the whole population."""
    first_ids: list[Any]
    """Of each partition."""
    offsets: Int64s
    """The number of each partition's first asked user, and the count of all."""
    user_offsets: Int64s
    """The same, with the users who are not asked about."""
    rows_per_user: float
    stale_ids: pa.Array
    digest: str
    """A hash of what may be seen and what is asked, whatever the files and the partitions."""
    _latest: dict[int, tuple[Trajectories, Task]] = field(default_factory=dict)

    @classmethod
    def of(
        cls, partitions: Sequence[Partition], question: Question, stages: Stages
    ) -> PartitionedTask:
        parts = list(
            map_partitions(partial(_survey, question), partitions, stages, "Sampling users")
        )
        sample = parts[0].sample if len(parts) == 1 else Task.concatenate([p.sample for p in parts])
        sample = sample.within(Population.of([part.profile for part in parts], sample))
        offsets = offsets_of(np.array([part.n_asked for part in parts]))
        asked = sample.history.grid.model_dump_json(), sample.times, question.private
        checksum = sum(part.checksum for part in parts)
        return cls(
            partitions,
            question,
            sample,
            [part.first_id for part in parts],
            offsets,
            offsets_of(np.array([part.n_users for part in parts])),
            sum(part.asked_rows for part in parts) / max(offsets[-1], 1),
            pa.concat_arrays([part.stale_ids for part in parts]),
            hashlib.sha256(repr((*asked, checksum)).encode()).hexdigest(),
        )

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": {}}

    @property
    def n_asked(self) -> int:
        return int(self.offsets[-1])

    @property
    def n_users(self) -> int:
        return int(self.user_offsets[-1])

    def draw(self, random: np.random.Generator) -> Task:
        """A fresh sample, if `sample` is not everyone. Runs of users take few reads."""
        if self.question.sample_share >= 1:
            return self.sample
        length = math.ceil(self.n_users * self.question.sample_share * DRAWN_SHARE / DRAWN_RUNS)
        starts = random.integers(self.n_users, size=(DRAWN_RUNS, 1))
        users = np.unique((starts + np.arange(length)) % self.n_users)
        holder = np.searchsorted(self.user_offsets, users, "right") - 1
        parts = [
            self.load(number)[1].take(users[holder == number] - self.user_offsets[number])
            for number in np.unique(holder).tolist()
        ]
        return replace(Task.concatenate(parts), sample_share=1.0)

    def load(self, number: int) -> tuple[Trajectories, Task]:
        """One partition's records and task. The latest is kept, since shards come in order."""
        if number not in self._latest:
            self._latest.clear()
            records = self.partitions[number].load()
            self._latest[number] = records, self._placed(records)
        return self._latest[number]

    def whole(self) -> Task:
        """Every partition's task as one, in memory."""
        tasks = [self.load(number)[1] for number in range(len(self.partitions))]
        return tasks[0] if len(tasks) == 1 else Task.concatenate(tasks)

    def holder_of(self, uid: str) -> int:
        """The only partition that could have the user with this id."""
        is_number = isinstance(self.first_ids[0], int)
        wanted = (int(uid) if uid.removeprefix("-").isdecimal() else 0) if is_number else uid
        return max(bisect_right(self.first_ids, wanted) - 1, 0)

    def split(self, asked: Int64s) -> Iterator[tuple[int, Int64s]]:
        """The partitions that hold these asked users, ascending, and their numbers in each task."""
        holder = np.searchsorted(self.offsets, asked, "right") - 1
        for number in np.unique(holder).tolist():
            yield number, self.load(number)[1].users[asked[holder == number] - self.offsets[number]]

    def map[R](self, stage: Callable[[Task], R], stages: Stages, title: str) -> Iterable[R]:
        """`stage` of each partition's task."""
        return map_partitions(self._on_task(stage), self.partitions, stages, title)

    def reduce[R](
        self, stage: Callable[[Task], R], merge: Callable[[list[R]], Any], stages: Stages
    ) -> Any:
        where = stages if self.partitions[0].is_stored else IN_PROCESS
        return where.reduce(partial(on_loaded, self._on_task(stage)), self.partitions, merge)

    def _placed(self, records: Trajectories) -> Task:
        return self._on_task(lambda task: task)(records)

    def _on_task[R](self, stage: Callable[[Task], R]) -> Callable[[Trajectories], R]:
        assert self.sample.population is not None
        return partial(_on_task, stage, self.question, self.sample.population)


class TrainingData(list[Task]):
    """What a forecaster is fitted on: the sample of each country of each city."""

    def __init__(self, cities: Iterable[PartitionedTask]) -> None:
        self.cities = list(cities)
        super().__init__(_by_country(city.sample for city in self.cities))

    @property
    def is_sample(self) -> bool:
        return any(city.question.sample_share < 1 for city in self.cities)

    def draw(self, random: np.random.Generator) -> list[Task]:
        """The same for other users, who are read from the partitions."""
        return _by_country(city.draw(random) for city in self.cities)


def _by_country(tasks: Iterable[Task]) -> list[Task]:
    return [part for task in tasks for _, part in task.by_country.values() if part.history.n_rows]


def _on_task[R](
    stage: Callable[[Task], R], question: Question, population: Population, records: Trajectories
) -> R:
    return stage(question.task(records).within(population))


def _survey(question: Question, records: Trajectories) -> _Survey:
    task = question.task(records)
    ids, n_asked = task.history.ids, len(task.users)
    truth = question.truth(records) if isinstance(question, HiddenDays) else None
    return _Survey(
        Profile.of(task),
        replace(task.sample),  # without its cached values
        ids[0].as_py(),
        len(ids),
        n_asked,
        task.rows_per_user * n_asked,
        ids.take(task.stale_users),
        _checksum(task.history, task.record_times, truth),
    )


def _checksum(*tables: Slots | None) -> int:
    """The sum of a hash of each user's rows, which no cut between users changes."""
    total = 0
    for kind, rows in enumerate(tables):
        if rows is None:
            continue
        columns = [memoryview(getattr(rows, name)) for name in rows.row_types]
        users = np.flatnonzero(rows.counts) if kind else np.arange(rows.n_users)
        bounds = rows.offsets[users].tolist(), rows.offsets[users + 1].tolist()
        for uid, first, stop in zip(rows.ids.take(users).to_pylist(), *bounds, strict=True):
            digest = hashlib.sha256(f"{kind} {uid!r} ".encode())
            for column in columns:
                digest.update(column[first:stop])
            total += int.from_bytes(digest.digest())
    return total
