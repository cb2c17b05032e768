"""The validation period: cut once, and the same for every trial."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

from nextstop.data.io.options import ReadOptions
from nextstop.data.io.tables import TableInput
from nextstop.data.tasks import Protocol, hold_out
from nextstop.data.trips.holding_out import HeldOutTrips, hold_out_trips
from nextstop.data.trips.trips import Trips
from nextstop.errors import InputError
from nextstop.metrics import destinations, scores
from nextstop.models.forecaster import Objective, Request
from nextstop.pipelines.backtest import PROTOCOLS, Split, read_splits, score_model
from nextstop.pipelines.evaluation.destinations import sit_exam
from nextstop.pipelines.runtime.workers import Workers
from nextstop.pipelines.tasks import questions
from nextstop.pipelines.tuning.space import Value

OBJECTIVES: dict[str, Objective] = {
    "geobleu": "geobleu",
    "dtw": "distance",
    "accuracy": "accuracy",
    "error_km": "distance",
}
"""The metrics of forecasters, and what a model with objectives is asked to aim at for each."""
LOWER_IS_BETTER = ("dtw", "error_km")
HERE = Workers(0)


@dataclass(frozen=True, eq=False)
class Validation(ABC):
    """All the data that trials get. One read-only copy serves a whole node."""

    training: Any
    """What the model's `fit` takes."""
    metric: str
    titles: dict[str, str]
    facts: dict[str, Value]
    description: str

    @abstractmethod
    def score(self, model: Any) -> dict[str, float]:
        """Each measure of a model that was fitted on `training`."""

    @abstractmethod
    def sha256(self) -> str:
        """A hash of the data."""


@dataclass(frozen=True, eq=False)
class HiddenDays(Validation):
    splits: list[Split]
    protocol: Protocol
    edition: scores.Edition

    @classmethod
    def read(
        cls,
        data: Sequence[TableInput],
        reading: ReadOptions,
        *,
        metric: str | None,
        hold_back: bool,
        days: int | None,
        protocol: Protocol | None,
        users: int | None,
        edition: scores.Edition,
        seed: int,
    ) -> Self:
        """The days that `backtest` would hide; or with `hold_back`, as many days before those."""
        protocol, splits = read_splits(data, reading, days, protocol, users, seed)
        if hold_back:
            for city, given in enumerate(data):
                with questions.naming(given):
                    splits[city] = _before(splits[city], protocol, users, seed)
        metric = metric or ("geobleu" if protocol == "masked" else "accuracy")
        tasks = [task for task, _ in splits]
        days, users = max(len(task.days) for task in tasks), sum(len(task.users) for task in tasks)
        period = f"the last {days} days"
        if hold_back:
            period = f"the last {days} days are held back, and the {days} before them"
        description = (
            f"Protocol {protocol}: {period} of {users:,} users are hidden; {PROTOCOLS[protocol]}."
        )
        facts: dict[str, Value] = {
            "protocol": protocol,
            "hold_back": hold_back,
            "days": days,
            "users": users,
            "edition": edition,
        }
        titles = {name: scores.titles(edition)[name] for name in OBJECTIVES}
        return cls(tasks, metric, titles, facts, description, splits, protocol, edition)

    def score(self, model: Any) -> dict[str, float]:
        request = Request(OBJECTIVES[self.metric])
        found, _ = score_model(
            model, self.splits, self.protocol, request, self.edition, HERE, model.name
        )
        return {name: found.by_user(name).mean for name in self.titles}

    def sha256(self) -> str:
        digest = hashlib.sha256()
        for task, truth in self.splits:
            digest.update(task.sha256().encode())
            for name in ("offsets", *truth.row_types):
                digest.update(getattr(truth, name))
        return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class HiddenTrips(Validation):
    exam: HeldOutTrips

    @classmethod
    def cut(
        cls,
        trips: Trips,
        *,
        metric: str | None,
        hold_back: bool,
        prefix_share: float | None,
        missing_rate: float,
        users: int | None,
        seed: int,
    ) -> Self:
        """The trips that `backtest` would ask about; or with `hold_back`, those before them."""
        exam = hold_out_trips(trips, prefix_share, missing_rate, users, seed, validating=hold_back)
        n_users, n_trips = exam.prefixes.n_users, exam.prefixes.n_trips
        period = "the last"
        if hold_back:
            period = "the last fifth of the trips is held back, and the preceding"
        length = f"{prefix_share:.0%} of its points" if prefix_share else "a random length"
        description = (
            f"Protocol destinations: {period} {n_trips:,} trips of {n_users:,} users are each cut "
            f"to {length}; {missing_rate:.0%} of points are dropped."
        )
        facts: dict[str, Value] = {
            "protocol": "destinations",
            "hold_back": hold_back,
            "prefix_share": prefix_share,
            "missing_rate": missing_rate,
            "users": n_users,
            "trips": n_trips,
        }
        return cls(exam.training, metric or "hit@1", destinations.TITLES, facts, description, exam)

    def score(self, model: Any) -> dict[str, float]:
        return sit_exam(model, self.exam, HERE, model.name)[0].overall()

    def sha256(self) -> str:
        hashes = (trips.sha256() for trips in (self.exam.history, self.exam.prefixes))
        return hashlib.sha256(" ".join(hashes).encode()).hexdigest()


def _before(test: Split, protocol: Protocol, users: int | None, seed: int) -> Split:
    """The same kind of question, from only the records before the test period."""
    history, period = test[0].history, test[0].days
    earlier = history.where(history.day < period.start)
    if int(earlier.day.max()) - int(earlier.day.min()) < len(period):
        raise InputError(
            f"too few days to hold back {len(period)} and validate on as many. "
            "Use fewer --days, or --no-hold-back."
        )
    return hold_out(earlier, len(period), protocol, users, seed)
