"""Destination prediction: where an unfinished trip will end."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, cast

from nextstop.actors.destinations import AnyModel, ScoredDestinationQuery
from nextstop.arrays import Float64s
from nextstop.data.io.prepared import Prepared, is_prepared
from nextstop.data.io.reading import recorded
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import Source, TableInput, is_path
from nextstop.data.partitions.blocks import user_ranges
from nextstop.data.partitions.census import Census
from nextstop.data.partitions.ingesting import store_chunks
from nextstop.data.partitions.loading import Partition
from nextstop.data.trajectories import Records
from nextstop.data.trips.holding_out import hold_out_trips, visible_history
from nextstop.data.trips.options import TRIP_ROLES, TripOptions
from nextstop.data.trips.partitions import TripHistory
from nextstop.data.trips.prefixes import draws
from nextstop.data.trips.reading import open_rows, read_trips
from nextstop.data.trips.rows import TripRows, record_rows
from nextstop.data.trips.stored_rows import chunk_of_trips, stored_rows
from nextstop.data.trips.trips import TripLayout, Trips
from nextstop.errors import InputError
from nextstop.metrics.destinations import TITLES
from nextstop.metrics.scores import Edition
from nextstop.models import registry
from nextstop.models.destination import DestinationModel
from nextstop.pipelines.evaluation.destinations import TripEvaluation, evaluate_destinations
from nextstop.pipelines.runtime.execution import ROW_BYTES, Execution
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
        self, inputs: Sequence[TableInput], options: TripOptions, execution: Execution
    ) -> Trips:
        return read_history(inputs, options, None, execution).sample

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
        execution: Execution,
    ) -> HoldOut:
        layout = None
        for label, model in models.items():
            if model.is_fitted:
                if layout and layout.cell_meters != model.layout.cell_meters:
                    raise InputError(f"{label} was fitted on other cells than the model before it.")
                layout = model.layout
        share, rate = hiding.prefix_share, hiding.missing_rate or 0.0
        trips = read_history(inputs, options, layout, execution)
        held = hold_out_trips(
            trips.sample, share, rate, hiding.users, hiding.seed, hiding.hold_back
        )
        history = trips.changed(
            partial(visible_history, hiding.hold_back, rate, hiding.seed), held.history
        )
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
            [ScoredDestinationQuery(history, held.prefixes, held.truth)],
            TITLES,
            "hit@1",
            facts | {"prefix_share": share, "missing_rate": rate},
            description,
            partial(self.example_keys, held.prefixes),
        )

    def digest(self, held_out: HoldOut, options: TripOptions) -> str:
        return hashlib.sha256(held_out.queries[0].digest.encode()).hexdigest()

    def recognizes(self, predictions: TableInput, options: TripOptions) -> bool:
        if is_path(predictions) and is_prepared(Location.of(predictions)):
            return False
        source = Source(predictions, options.for_side_tables(), TRIP_ROLES)
        return bool(source.find("rank") and source.find("trip"))

    def evaluate(
        self,
        predictions: TableInput,
        truth: TableInput,
        options: TripOptions,
        edition: Edition,
        execution: Execution,
    ) -> TripEvaluation:
        return evaluate_destinations(predictions, truth, options)


def read_history(
    inputs: Sequence[TableInput],
    options: TripOptions,
    fitted: TripLayout | None,
    execution: Execution,
) -> TripHistory:
    """Workers have no say in whether it is partitioned, since only then is it sampled."""
    if len(inputs) > 1:
        raise InputError("destination models take one table of trips. Give a file or folder.")
    given, layout = inputs[0], options.layout(fitted)
    size = 0 if options.reading.version_1 else _text_bytes(given, options)
    places = [Location.of(each) for each in (given, options.place_features) if is_path(each)]
    if not (execution.is_large(size, always=True) and execution.reaches(places, size)):
        return TripHistory(read_trips(given, options, fitted))
    label = str(places[0])
    if isinstance(opened := open_rows(given, options, layout), Source):
        folder, reader = execution.folder(), partial(chunk_of_trips, layout)
        blocks, _, written_as = store_chunks(opened, reader, folder, execution.stages)
        n_rows, ranges = sum(block.rows for block in blocks), user_ranges(folder, [blocks])
        rows = [partial(stored_rows, users, label, written_as) for users in ranges]
    else:
        partitions = execution.partitions(given, opened, whole=False)
        n_rows = Census.over(partitions, execution.stages).n_rows
        rows = [partial(_rows_of_records, each, label) for each in partitions]
    return TripHistory.of(rows, n_rows, label, options, layout, execution.stages)


def _text_bytes(given: TableInput, options: TripOptions) -> int:
    if not is_path(given):
        return 0
    if is_prepared(folder := Location.of(given)):
        return Prepared.of(folder).rows * ROW_BYTES
    return Source(given, options.reading, TRIP_ROLES).text_bytes() or 0


def _rows_of_records(partition: Partition, label: str) -> TripRows:
    return record_rows(recorded(cast(Records, partition.load())).observed(), label)
