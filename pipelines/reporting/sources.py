"""A forecast, with as much of its history, truth and model as can be had."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pyarrow as pa

from nextstop.arrays import Int64s
from nextstop.data.grid import Grid
from nextstop.data.io.inputs import naming
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.own_output import read_own_output
from nextstop.data.io.reading import read_pair, read_records
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import TableInput, is_path
from nextstop.data.partitions.loading import InMemory
from nextstop.data.partitions.stages import IN_PROCESS
from nextstop.data.trajectories import Records, Trajectories
from nextstop.data.trips.places import find_ids
from nextstop.errors import InputError
from nextstop.metrics.scores import Edition
from nextstop.models.base import Explanation
from nextstop.pipelines.artifacts.manifest import Manifest, manifest_of
from nextstop.pipelines.evaluation.forecasts import ForecastEvaluation, evaluate_pairs
from nextstop.pipelines.reporting.explanations import explainer, reopen
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.execution import Execution


@dataclass(frozen=True, eq=False)
class Sources:
    predicted: Trajectories
    known: Trajectories | None
    """The city's records, which may have other users, later days and a grid of another extent."""
    evaluation: ForecastEvaluation | None
    manifest: Manifest | None
    explain: Callable[[str], Explanation] | None
    """The model's reasons for a user id."""
    notes: list[str]

    @cached_property
    def days(self) -> range:
        return range(int(self.predicted.day.min()), int(self.predicted.day.max()) + 1)

    def history_of(self, ids: pa.Array) -> Trajectories | None:
        """These users' records from before the forecast, in that order."""
        if self.known is None:
            return None
        first_day, own = self.days.start, self.known.grid.first_date
        if own and self.predicted.grid.first_date:
            first_day += (self.predicted.grid.first_date - own).days
        records = _with_ids(self.known, ids)
        return records.where(records.day < first_day)

    def periods_of(self, users: Int64s) -> dict[str, Trajectories]:
        """The history, forecast and truth of these predicted users, each if there is one."""
        forecast = self.predicted.take(users)
        truth = self.evaluation and _with_ids(self.evaluation.compared[1], forecast.ids)
        periods = {"History": self.history_of(forecast.ids), "Forecast": forecast, "Truth": truth}
        return {title: rows for title, rows in periods.items() if rows and rows.n_rows}


def read_sources(
    predictions: TableInput,
    truth: TableInput | None,
    data: TableInput | None,
    edition: Edition,
    options: ReadOptions,
) -> Sources:
    """The history is the manifest's input, or else `data`, or else the truth's earlier days."""
    notes: list[str] = []
    manifest = _manifest(predictions, notes)
    known: Trajectories | None = None
    evaluation = explain = None
    if truth is not None:
        pair = read_pair(predictions, truth, options, manifest.grid if manifest else None)
        evaluation = evaluate_pairs(
            [(InMemory(pair[0]), InMemory(pair[1]))],
            edition,
            predictions,
            truth,
            manifest,
            IN_PROCESS,
        )
        history = pair[1] if manifest or data is None else read_records(data, options)
        predicted, known = pair[0].observed(), history.observed()
    elif manifest:
        predicted = _read_ours(predictions, manifest.grid)
    elif data is not None:
        pair = read_pair(predictions, data, options)
        predicted, known = _unmasked(pair[0], predictions), pair[1].observed()
    else:
        predicted = _unmasked(read_records(predictions, options), predictions)

    if manifest and is_path(predictions):
        try:
            with Execution(Compute(workers=0)) as execution:
                model, task = reopen(manifest, Location.of(predictions), data, execution)
                whole, reasons = task.whole(), explainer(model, task, manifest.request)
        except InputError as error:
            if data is not None:
                raise
            notes.append(f"There are no explanations: {error}")
        else:
            known = whole.history
            explain = partial(_explain, partial(reasons, whole), known.ids)
    return Sources(predicted, known, evaluation, manifest, explain, notes)


def _read_ours(predictions: TableInput, grid: Grid) -> Trajectories:
    if grid.is_on_map and is_path(predictions):
        return read_own_output(Location.of(predictions), grid)
    return read_records(predictions, grid=grid).observed()


def _unmasked(predicted: Records, given: TableInput) -> Trajectories:
    with naming(given):
        if predicted.masked.any():
            raise InputError("it has masked rows, so it is no forecast. Run `predict` on it first.")
    return predicted.observed()


def _explain(explain: Callable[[int], Explanation], ids: pa.Array, uid: str) -> Explanation:
    return explain(int(find_ids(pa.array([uid]), ids)[0]))


def _manifest(predictions: TableInput, notes: list[str]) -> Manifest | None:
    if manifest := Manifest.if_current(predictions):
        return manifest
    if is_path(predictions) and manifest_of(output := Location.of(predictions)).is_file():
        notes.append(
            f"There are no explanations: {output.name} has changed since it was predicted."
        )
    else:
        notes.append("There are no explanations, since the predictions have no manifest.")
    return None


def _with_ids(records: Trajectories, ids: pa.Array) -> Trajectories:
    """The users with these ids, in that order. One whom `records` lacks has no rows."""
    position = find_ids(ids, records.ids)
    taken = records.take(np.maximum(position, 0))
    return taken.where(np.repeat(position >= 0, taken.counts))
