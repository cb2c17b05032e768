"""Destination prediction: where an unfinished trip will end."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any

from nextstop.actors.destinations import AnyModel, ScoredDestinationQuery
from nextstop.arrays import Float64s
from nextstop.data.io.prepared import is_prepared
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import Source, TableInput, is_path
from nextstop.data.trips.holding_out import hold_out_trips
from nextstop.data.trips.options import TRIP_ROLES, TripOptions
from nextstop.data.trips.prefixes import draws
from nextstop.data.trips.reading import read_trips
from nextstop.data.trips.trips import TripLayout, Trips
from nextstop.errors import InputError
from nextstop.metrics.destinations import TITLES
from nextstop.metrics.scores import Edition
from nextstop.models import registry
from nextstop.models.destination import DestinationModel
from nextstop.pipelines.evaluation.destinations import TripEvaluation, evaluate_destinations
from nextstop.pipelines.tasks.base import HoldOut, HoldOutOptions, PredictionTask


class DestinationTask(PredictionTask):
    name = "destinations"
    interface = DestinationModel
    built_in_models = registry.DESTINATION_MODELS
    default_model = "route"
    protocols = ("destinations",)
    hold_out_options = ("prefix_share", "missing_rate")
    metrics = dict.fromkeys(TITLES)

    def read(
        self, inputs: Sequence[TableInput], options: TripOptions, fitted: TripLayout | None = None
    ) -> Trips:
        if len(inputs) > 1:
            raise InputError("destination models take one table of trips. Give a file or folder.")
        return read_trips(inputs[0], options, fitted)

    def example_keys(self, training: Trips) -> Float64s:
        return draws(training, 0, "example")

    def backtest_models(self, named: Sequence[Any], protocol: str | None) -> list[Any]:
        return list(named or (self.default_model, "markov", "frequent", "last-point"))

    def hold_out(
        self,
        inputs: Sequence[TableInput],
        options: TripOptions,
        hiding: HoldOutOptions,
        models: Mapping[str, AnyModel],
    ) -> HoldOut:
        layout = None
        for label, model in models.items():
            if model.is_fitted:
                if layout and layout.cell_meters != model.layout.cell_meters:
                    raise InputError(f"{label} was fitted on other cells than the model before it.")
                layout = model.layout
        share, rate = hiding.prefix_share, hiding.missing_rate or 0.0
        trips = self.read(inputs, options, layout)
        held = hold_out_trips(trips, share, rate, hiding.users, hiding.seed, hiding.hold_back)
        n_users, n_trips = held.prefixes.n_users, held.prefixes.n_trips
        period = "the tenth before the last fifth" if hiding.hold_back else "the last fifth"
        length = f"{share:.0%} of its points" if share else "a random length"
        description = (
            f"Protocol destinations: {period} of the trips of {n_users:,} users, {n_trips:,} in "
            f"all, are each cut to {length}; {rate:.0%} of points are dropped. A prefix's "
            "history is the trips that ended before it began."
        )
        facts = {"protocol": "destinations", "users": n_users, "trips": n_trips}
        return HoldOut(
            held.training,
            [ScoredDestinationQuery(held.history, held.prefixes, held.truth)],
            TITLES,
            "hit@1",
            facts | {"prefix_share": share, "missing_rate": rate},
            description,
            self.example_keys(held.prefixes),
        )

    def digest(self, held_out: HoldOut) -> str:
        return hashlib.sha256(held_out.queries[0].digest.encode()).hexdigest()

    def recognizes(self, predictions: TableInput, options: TripOptions) -> bool:
        if is_path(predictions) and is_prepared(Location.of(predictions)):
            return False
        source = Source(predictions, options.for_side_tables(), TRIP_ROLES)
        return bool(source.find("rank") and source.find("trip"))

    def evaluate(
        self, predictions: TableInput, truth: TableInput, options: TripOptions, edition: Edition
    ) -> TripEvaluation:
        return evaluate_destinations(predictions, truth, options)
