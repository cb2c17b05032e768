"""`evaluate`: score predictions against the truth."""

from dataclasses import dataclass
from typing import Any, Unpack

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from nextstop.data.io.options import DEFAULT_OPTIONS, ReadOptions
from nextstop.data.io.output_columns import local_times, time_columns
from nextstop.data.io.reading import read_pair
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import TableInput, is_path
from nextstop.data.trajectories import Records, Slots, Trajectories
from nextstop.data.trips.options import TripKeywords, TripOptions
from nextstop.errors import InputError
from nextstop.metrics.intervals import Estimate
from nextstop.metrics.plausibility import plausibility
from nextstop.metrics.scores import Edition, Scores, check_edition, score, titles
from nextstop.pipelines.artifacts.manifest import Manifest, manifest_of
from nextstop.pipelines.evaluation.comparison import as_dicts
from nextstop.pipelines.evaluation.destinations import (
    TripEvaluation,
    evaluate_destinations,
    is_ranked,
)
from nextstop.pipelines.tasks.questions import naming


@dataclass(frozen=True, eq=False)
class Evaluation:
    """The scores of a forecast, and the rows that were compared."""

    scores: Scores
    predicted: Trajectories
    truth: Trajectories
    users_left_out: int
    """Users whom the truth has in the predicted period, and the predictions do not."""
    users_unscored: int
    """Predicted users for whom the truth has no row in that period."""

    @property
    def titles(self) -> dict[str, str]:
        return titles(self.scores.edition)

    @property
    def description(self) -> str:
        counts = {
            "users scored": len(self.scores.ids),
            "rows": self.truth.n_rows,
            "users of the truth left out": self.users_left_out,
            "predicted users without truth": self.users_unscored,
        }
        return ", ".join(f"{count:,} {what}" for what, count in counts.items() if count) + "."

    def estimates(self) -> dict[str, Estimate]:
        return {name: self.scores.by_user(name).estimate() for name in self.scores.values}

    def by_user(self) -> pa.Table:
        return self.scores.user_table()

    def by_day(self) -> pa.Table:
        table, grid = self.scores.day_table(), self.truth.grid
        if grid.first_date is None:
            return table
        dates = local_times(grid, table["d"].to_numpy(), 0).astype("datetime64[D]")
        return table.set_column(0, "date", pa.array(dates))

    def as_dict(self) -> dict[str, Any]:
        return {
            **self.scores.overall(),
            "edition": self.scores.edition,
            "users": len(self.scores.ids),
            "rows": self.truth.n_rows,
            "users_left_out": self.users_left_out,
            "users_unscored": self.users_unscored,
            "intervals": as_dicts(self.estimates()),
        }


def evaluate(
    predictions: TableInput,
    truth: TableInput,
    *,
    edition: Edition = 2025,
    **reading: Unpack[TripKeywords],
) -> Evaluation | TripEvaluation:
    """Score a forecast, or ranked destinations, against the truth."""
    options = TripOptions.parse(reading)
    if is_ranked(predictions, options):
        return evaluate_destinations(predictions, truth, options)
    return evaluate_forecast(predictions, truth, edition, options.for_forecasts())


def evaluate_forecast(
    predictions: TableInput,
    truth: TableInput,
    edition: Edition = 2025,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> Evaluation:
    """Score the slots that `truth` has on the days from the first predicted to the last.

    Plausibility is measured against the truth's earlier days, if it has any.
    """
    check_edition(edition)
    grid = None
    if is_path(predictions) and manifest_of(output := Location.of(predictions)).is_file():
        manifest = Manifest.beside(output)
        grid = manifest.grid if manifest.output_sha256 == output.sha256() else None
    predicted, actual = read_pair(predictions, truth, options, grid)
    return evaluate_records(predicted, actual, edition, predictions, truth)


def evaluate_records(
    predicted: Records,
    actual: Records,
    edition: Edition,
    predictions: TableInput,
    truth: TableInput,
) -> Evaluation:
    """The same for what `read_pair` gave. `predictions` and `truth` name them in messages."""
    with naming(predictions):
        _refuse_masked(predicted, "is masked, not predicted. Are the two files swapped?")
    first_day, last_day = predicted.day.min(), predicted.day.max()
    period = actual.where((actual.day >= first_day) & (actual.day <= last_day))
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

    earlier = actual.where((actual.day < first_day) & ~actual.masked)
    shares = plausibility(answers, earlier.take(users), earlier.cell_visits())
    scores = score(answers, wanted, edition, shares if earlier.n_rows else None)
    left_out = int(np.sum((position < 0) & (period.counts > 0)))
    return Evaluation(scores, answers, wanted, left_out, predicted.n_users - len(users))


def _refuse_masked(records: Records, message: str) -> None:
    if records.masked.any():
        raise InputError(f"{_first_row(records.where(records.masked))} {message}")


def _first_row(slots: Slots) -> str:
    times = time_columns(slots.grid, slots.day[:1], slots.slot[:1])
    uid = slots.ids[int(slots.user_of_rows()[0])]
    return ", ".join([f"uid {uid}", *(f"{name} {values[0]}" for name, values in times.items())])
