"""Score a table of forecasts against the truth."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute as pc

from nextstop.arrays import Float64s, Int64s
from nextstop.data.grid import Grid
from nextstop.data.io.inputs import naming
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.output_columns import local_times, time_columns
from nextstop.data.io.tables import TableInput, is_path
from nextstop.data.partitions.stages import IN_PROCESS, Stages
from nextstop.data.trajectories import CellCounts, Presence, Records, Slots, Trajectories
from nextstop.errors import InputError
from nextstop.metrics.plausibility import plausibility
from nextstop.metrics.scores import Edition, Scores, score, titles
from nextstop.pipelines.artifacts.manifest import Manifest
from nextstop.pipelines.evaluation.overlap import day_keys, overlap_warning
from nextstop.pipelines.evaluation.pairs import Pair, read_pairs
from nextstop.pipelines.evaluation.result import Evaluation
from nextstop.pipelines.runtime.execution import Execution


@dataclass(frozen=True, eq=False)
class ForecastEvaluation(Evaluation):
    scores: Scores
    grid: Grid
    rows: tuple[Trajectories, Trajectories] | None
    """The predicted and the true rows that were compared, if the tables were read into memory."""

    count_labels = {
        "users": "users scored",
        "rows": "rows",
        "users_left_out": "users of the truth left out",
        "users_unscored": "predicted users without truth",
    }

    @property
    def compared(self) -> tuple[Trajectories, Trajectories]:
        assert self.rows is not None
        return self.rows

    def by_user(self) -> pa.Table:
        return self.scores.user_table()

    def by_day(self) -> pa.Table:
        table, grid = self.scores.day_table(), self.grid
        if grid.first_date is None:
            return table
        dates = local_times(grid, table["d"].to_numpy(), 0).astype("datetime64[D]")
        return table.set_column(0, "date", pa.array(dates))

    def as_dict(self) -> dict[str, Any]:
        return {"edition": self.scores.edition, **super().as_dict()}


def evaluate_forecast(
    predictions: TableInput,
    truth: TableInput,
    edition: Edition,
    options: ReadOptions,
    execution: Execution,
) -> ForecastEvaluation:
    """Score the slots that `truth` has on the days from the first predicted to the last.

    Plausibility is measured against the truth's earlier days, if it has any.
    """
    manifest = Manifest.if_current(predictions)
    pairs = read_pairs(predictions, truth, options, manifest.grid if manifest else None, execution)
    return evaluate_pairs(pairs, edition, predictions, truth, manifest, execution.stages)


def evaluate_pairs(
    pairs: Sequence[Pair],
    edition: Edition,
    predictions: TableInput,
    truth: TableInput,
    manifest: Manifest | None,
    stages: Stages,
) -> ForecastEvaluation:
    """The same for partitions of both. `predictions` and `truth` name them in messages."""
    stages = stages if pairs[0][0].is_stored else IN_PROCESS
    with naming(predictions):
        bounds = np.hstack(list(stages.map(_period, pairs, "Finding the predicted period")))
    period = range(bounds.min(), bounds.max() + 1)
    visits = CellCounts.sum(list(stages.map(partial(_visits, period), pairs, "Counting visits")))
    names = [str(given) if is_path(given) else "the table" for given in (predictions, truth)]
    needs_keys = bool(manifest and manifest.was_fitted_earlier)
    stage = partial(_score, period, visits, edition, names[1], needs_keys)
    parts = list(stages.map(stage, pairs, "Scoring"))
    counts = {name: sum(part.counts[name] for part in parts) for name in parts[0].counts}
    if not counts["users"]:
        raise InputError(f"{names[1]}: it has no row of a predicted user in the predicted period.")
    if unanswered := counts.pop("unanswered"):
        raise InputError(
            f"{names[0]}: {unanswered:,} rows of the truth have no prediction, the first being "
            f"{next(filter(None, (part.first_unanswered for part in parts)))}. "
            "Predict every row of each predicted user."
        )
    remarks = ""
    if manifest and needs_keys:
        keys = np.concatenate([part.keys for part in parts])
        remarks = overlap_warning(manifest.model, manifest.training_sketch, keys)
    scores = Scores.concatenate([part.scores for part in parts if part.scores])
    named = titles(edition, "within_500m" in scores.values)
    return ForecastEvaluation(scores, named, counts, remarks, parts[0].grid, parts[0].rows)


class _Scored(NamedTuple):
    grid: Grid
    counts: dict[str, int]
    first_unanswered: str = ""
    scores: Scores | None = None
    keys: Float64s = np.empty(0)
    rows: tuple[Trajectories, Trajectories] | None = None


def _clock(records: Records) -> NDArray[Any]:
    """A forecast of presence may begin and end within a day. Other rows go by whole days."""
    return records.time() if isinstance(records, Presence) else records.day


def _period(pair: Pair) -> Int64s:
    """The first and the last predicted time, if there is any."""
    predicted = pair[0].load()
    _refuse_masked(predicted, "is masked, not predicted. Are the two files swapped?")
    time = _clock(predicted)
    return np.array([time.min(), time.max()] if len(time) else [], np.int64)


def _earlier(actual: Records, period: range) -> Records:
    return actual.where((_clock(actual) < period.start) & ~actual.masked)


def _visits(period: range, pair: Pair) -> CellCounts:
    return _earlier(pair[1].load(), period).cell_visits()


def _score(
    period: range,
    visits: CellCounts,
    edition: Edition,
    truth_name: str,
    needs_keys: bool,
    pair: Pair,
) -> _Scored:
    predicted, actual = (side.load() for side in pair)
    time = _clock(actual)
    during = actual.where((time >= period.start) & (time < period.stop))
    position = pc.index_in(actual.ids, predicted.ids).fill_null(-1).to_numpy()
    users = np.flatnonzero((position >= 0) & (during.counts > 0))
    wanted, answers = during.take(users), predicted.take(position[users])
    with naming(truth_name):
        _refuse_masked(wanted, "is masked. Give the file that has the true cells.")
    found = np.zeros(wanted.n_rows, np.bool_)
    if answers.n_rows:
        answers, found = answers.at(wanted)
    counts = {
        "users": len(users),
        "rows": wanted.n_rows,
        "users_left_out": int(np.sum((position < 0) & (during.counts > 0))),
        "users_unscored": predicted.n_users - len(users),
        "unanswered": int(np.sum(~found)),
    }
    if not len(users) or not found.all():
        return _Scored(actual.grid, counts, _first_row(wanted.where(~found)) if len(users) else "")
    shares = plausibility(answers, _earlier(actual.take(users), period), visits)
    scores = score(answers, wanted, edition, shares if len(visits.counts) else None)
    keys = day_keys(wanted) if needs_keys else np.empty(0)
    return _Scored(
        actual.grid, counts, "", scores, keys, (answers, wanted) if not pair[0].is_stored else None
    )


def _refuse_masked(records: Records, message: str) -> None:
    if records.masked.any():
        raise InputError(f"{_first_row(records.where(records.masked))} {message}")


def _first_row(slots: Slots) -> str:
    times = time_columns(slots.grid, slots.day[:1], slots.slot[:1])
    uid = slots.ids[int(slots.user_of_rows()[0])]
    return ", ".join([f"uid {uid}", *(f"{name} {values[0]}" for name, values in times.items())])
