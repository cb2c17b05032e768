"""Score a table of forecasts against the truth."""

from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from nextstop.data.io.inputs import naming
from nextstop.data.io.options import DEFAULT_OPTIONS, ReadOptions
from nextstop.data.io.output_columns import local_times, time_columns
from nextstop.data.io.reading import read_pair
from nextstop.data.io.tables import TableInput
from nextstop.data.trajectories import Presence, Records, Slots, Trajectories
from nextstop.errors import InputError
from nextstop.metrics.plausibility import plausibility
from nextstop.metrics.scores import Edition, Scores, score, titles
from nextstop.pipelines.artifacts.manifest import Manifest
from nextstop.pipelines.evaluation.overlap import day_keys, overlap_warning
from nextstop.pipelines.evaluation.result import Evaluation


@dataclass(frozen=True, eq=False)
class ForecastEvaluation(Evaluation):
    scores: Scores
    predicted: Trajectories
    truth: Trajectories
    """With `predicted`, the rows that were compared."""

    count_labels = {
        "users": "users scored",
        "rows": "rows",
        "users_left_out": "users of the truth left out",
        "users_unscored": "predicted users without truth",
    }

    def by_user(self) -> pa.Table:
        return self.scores.user_table()

    def by_day(self) -> pa.Table:
        table, grid = self.scores.day_table(), self.truth.grid
        if grid.first_date is None:
            return table
        dates = local_times(grid, table["d"].to_numpy(), 0).astype("datetime64[D]")
        return table.set_column(0, "date", pa.array(dates))

    def as_dict(self) -> dict[str, Any]:
        return {"edition": self.scores.edition, **super().as_dict()}


def evaluate_forecast(
    predictions: TableInput,
    truth: TableInput,
    edition: Edition = 2025,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> ForecastEvaluation:
    """Score the slots that `truth` has on the days from the first predicted to the last.

    Plausibility is measured against the truth's earlier days, if it has any.
    """
    manifest = Manifest.if_current(predictions)
    pair = read_pair(predictions, truth, options, manifest.grid if manifest else None)
    return evaluate_records(*pair, edition, predictions, truth, manifest)


def evaluate_records(
    predicted: Records,
    actual: Records,
    edition: Edition,
    predictions: TableInput,
    truth: TableInput,
    manifest: Manifest | None,
) -> ForecastEvaluation:
    """The same for what `read_pair` gave. `predictions` and `truth` name them in messages."""
    with naming(predictions):
        _refuse_masked(predicted, "is masked, not predicted. Are the two files swapped?")
    # A forecast may begin and end within a day. Masked rows are compared by whole days.
    clock = Slots.time if isinstance(actual, Presence) else attrgetter("day")
    first, last, time = clock(predicted).min(), clock(predicted).max(), clock(actual)
    period = actual.where((time >= first) & (time <= last))
    position = pc.index_in(actual.ids, predicted.ids).fill_null(-1).to_numpy()
    users = np.flatnonzero((position >= 0) & (period.counts > 0))
    with naming(truth):
        if not len(users):
            raise InputError("it has no row of a predicted user in the predicted period.")
        wanted = period.take(users)
        _refuse_masked(wanted, "is masked. Give the file that has the true cells.")
    answers, found = predicted.take(position[users]).at(wanted)
    with naming(predictions):
        if not found.all():
            raise InputError(
                f"{np.sum(~found):,} rows of the truth have no prediction, the first being "
                f"{_first_row(wanted.where(~found))}. Predict every row of each predicted user."
            )

    earlier = actual.where((time < first) & ~actual.masked)
    shares = plausibility(answers, earlier.take(users), earlier.cell_visits())
    scores = score(answers, wanted, edition, shares if earlier.n_rows else None)
    counts = {
        "users": len(users),
        "rows": wanted.n_rows,
        "users_left_out": int(np.sum((position < 0) & (period.counts > 0))),
        "users_unscored": predicted.n_users - len(users),
    }
    remarks = ""
    if manifest and manifest.was_fitted_earlier:
        remarks = overlap_warning(manifest.model, manifest.training_sketch, day_keys(wanted))
    return ForecastEvaluation(
        scores, titles(edition, isinstance(actual, Presence)), counts, remarks, answers, wanted
    )


def _refuse_masked(records: Records, message: str) -> None:
    if records.masked.any():
        raise InputError(f"{_first_row(records.where(records.masked))} {message}")


def _first_row(slots: Slots) -> str:
    times = time_columns(slots.grid, slots.day[:1], slots.slot[:1])
    uid = slots.ids[int(slots.user_of_rows()[0])]
    return ", ".join([f"uid {uid}", *(f"{name} {values[0]}" for name, values in times.items())])
