"""`evaluate` and `backtest` for destinations."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from nextstop.actors.destinations import TripScoreJob
from nextstop.data.io.prepared import is_prepared
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import Source, TableInput, is_path
from nextstop.data.trips.answer_tables import in_cells, read_ranked, read_truth
from nextstop.data.trips.holding_out import HeldOutTrips, hold_out_trips
from nextstop.data.trips.options import TRIP_ROLES, TripOptions
from nextstop.data.trips.places import find_ids
from nextstop.data.trips.reading import read_trips
from nextstop.errors import InputError
from nextstop.metrics.destinations import DEPTHS, TITLES, TripScores, measure_answers
from nextstop.metrics.intervals import Estimate
from nextstop.models import registry
from nextstop.models.base import MODEL_FILE, Model, SavedModel
from nextstop.models.destination import DestinationModel
from nextstop.pipelines.destinations import DEFAULT_MODEL, shards_of
from nextstop.pipelines.evaluation.comparison import Comparison, as_dicts
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.workers import Workers, workers_for
from nextstop.pipelines.tasks.model_loading import ModelChoice, choose_models, registered_name
from nextstop.pipelines.tasks.questions import listed, naming
from nextstop.pipelines.train import fit

log = logging.getLogger("nextstop")

DEFAULT_MODELS = (DEFAULT_MODEL, "markov", "frequent", "last-point")


@dataclass(frozen=True, eq=False)
class TripEvaluation:
    """The scores of ranked destinations."""

    scores: TripScores
    trips_left_out: int
    """Trips that the truth has, and the predictions do not."""
    trips_unscored: int
    """Predicted trips that the truth lacks."""
    ranks: int
    """The most answers that any trip has."""

    titles = TITLES

    @property
    def description(self) -> str:
        counts = {
            "trips scored": len(self.scores.user),
            "users": len(self.scores.ids),
            "trips of the truth left out": self.trips_left_out,
            "predicted trips without truth": self.trips_unscored,
        }
        text = ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) + "."
        return text + (
            f" No trip has a rank past {self.ranks}." if self.ranks < max(DEPTHS) else ""
        )

    def estimates(self) -> dict[str, Estimate]:
        return {name: self.scores.by_user(name).estimate() for name in self.titles}

    def by_user(self) -> pa.Table:
        means = {name: self.scores.by_user(name).values for name in self.titles}
        return pa.table({"uid": self.scores.ids, "trips": np.bincount(self.scores.user), **means})

    def by_day(self) -> pa.Table:
        raise InputError("ranked destinations have no days. Use --by user.")

    def as_dict(self) -> dict[str, Any]:
        return {
            **self.scores.overall(),
            "users": len(self.scores.ids),
            "trips": len(self.scores.user),
            "trips_left_out": self.trips_left_out,
            "trips_unscored": self.trips_unscored,
            "intervals": as_dicts(self.estimates()),
        }


def is_ranked(predictions: TableInput, options: TripOptions) -> bool:
    """Whether a table holds ranked destinations, and not a forecast."""
    if is_path(predictions) and is_prepared(Location.of(predictions)):
        return False
    source = Source(predictions, options.for_side_tables(), TRIP_ROLES)
    return bool(source.find("rank") and source.find("trip"))


def evaluate_destinations(
    predictions: TableInput, truth: TableInput, options: TripOptions
) -> TripEvaluation:
    """Score each trip that both tables have. A predicted user must have all of theirs answered."""
    (keys, ranked), actual = read_ranked(predictions, options), read_truth(truth, options)
    answer = find_ids(actual.keys.as_text(), keys.as_text())
    scored = np.flatnonzero(answer >= 0)
    skipped = (answer < 0) & (find_ids(actual.keys.ids, keys.ids) >= 0)[actual.keys.user]
    with naming(predictions):
        if not len(scored):
            raise InputError(f"the truth has none of its trips, such as {keys.describe(0)}.")
        if skipped.any() and not actual.has_times:
            raise InputError(
                f"{skipped.sum():,} trips of the truth have no answer, the first being "
                f"{actual.keys.describe(int(skipped.argmax()))}. Predict every trip of each user."
            )
    answers = (ranked if actual.has_names else in_cells(ranked, options)).take(answer[scored])
    users, user = np.unique(actual.keys.user[scored], return_inverse=True)
    values = measure_answers(answers, actual.ends.take(scored))
    scores = TripScores(actual.keys.ids.take(users), user.astype(np.int32), values)
    left_out, unscored = len(answer) - len(scored), len(keys.user) - len(scored)
    return TripEvaluation(scores, left_out, unscored, int(answers.rank.max()))


def names_destination_model(
    models: Sequence[ModelChoice], settings: Mapping[str, Any] | None
) -> bool:
    """Whether the first model asked for, by name, folder or in the settings, ranks destinations."""
    choice = models[0] if models else (settings or {}).get("model")
    if choice is None or isinstance(choice, Model):
        return isinstance(choice, DestinationModel)
    name = registered_name(choice)
    if name is None and (saved := Location.of(choice) / MODEL_FILE).is_file():
        name = SavedModel.read(saved).model
    return name in registry.DESTINATION_MODELS


def backtest_destinations(
    data: TableInput | Sequence[TableInput],
    models: Sequence[ModelChoice],
    settings: Mapping[str, Any] | None,
    cut: tuple[float | None, float, int | None],
    seed: int,
    compute: Compute,
    options: TripOptions,
) -> Comparison:
    """Score `models` on prefixes of the last fifth of each user's trips.

    `cut` is the prefix share, missing rate and number of users of `hold_out_trips`. A model given
    by name is fitted on the earlier trips.
    """
    given, *more = listed(data)
    if more:
        raise InputError("destinations are tested on one table of trips. Give a file or folder.")
    chosen = choose_models(models, settings, seed, DEFAULT_MODELS, registry.DESTINATION_MODELS)
    contenders, layout = {}, None
    for label, (model, unfitted) in chosen.items():
        assert isinstance(model, DestinationModel)
        contenders[label] = model
        if not unfitted:
            log.warning(
                "%s is fitted already. If it saw the hidden trips, it scores too well.", label
            )
            if layout and layout.cell_meters != model.layout.cell_meters:
                raise InputError(f"{label} was fitted on other cells than the model before it.")
            layout = model.layout
    exam = hold_out_trips(read_trips(given, options, layout), *cut, seed)
    for model, unfitted in chosen.values():
        if unfitted:
            fit(model, exam.training, replace(compute, gpu=compute.gpu and model.runs_on_gpu))
    n_trips, n_users = exam.prefixes.n_trips, exam.prefixes.n_users
    seconds = n_trips * sum(model.seconds_per_prefix() for model in contenders.values())
    with workers_for(compute, seconds) as pool:
        results = {label: sit_exam(model, exam, pool, label) for label, model in contenders.items()}

    prefix_share, missing_rate, _ = cut
    length = f"{prefix_share:.0%} of its points" if prefix_share else "a random length"
    description = (
        f"Protocol destinations: the last fifth of the trips of {n_users:,} users, {n_trips:,} in "
        f"all, are each cut to {length}; {missing_rate:.0%} of points are dropped. A prefix's "
        "history is the trips that ended before it began."
    )
    facts = {"protocol": "destinations", "users": n_users, "trips": n_trips}
    return Comparison(
        description,
        facts | {"prefix_share": prefix_share, "missing_rate": missing_rate},
        TITLES,
        {label: {n: scores.by_user(n) for n in TITLES} for label, (scores, _) in results.items()},
        {label: dict(tally) for label, (_, tally) in list(results.items())[:1] if tally},
    )


def sit_exam(
    model: DestinationModel[Any, Any], exam: HeldOutTrips, workers: Workers, label: str
) -> tuple[TripScores, Counter[str]]:
    """A fitted model's scores, and its counts of notable cases."""
    prefixes, gpu = exam.prefixes, workers.gpu and model.runs_on_gpu
    job = TripScoreJob(model, model.prepare(exam.history), prefixes, gpu, exam.truth)
    results = workers.collect(job, shards_of(model, prefixes), f"Scoring {label}")
    values = {name: np.concatenate([part[name] for part, _ in results]) for name in TITLES}
    tally = sum((tally for _, tally in results), Counter[str]())
    return TripScores(prefixes.ids, prefixes.user, values), tally
