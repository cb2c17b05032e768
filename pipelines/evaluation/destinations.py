"""Score a table of ranked destinations against the truth."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from nextstop.data.io.inputs import naming
from nextstop.data.io.tables import TableInput
from nextstop.data.trips.answer_tables import in_cells, read_ranked, read_truth
from nextstop.data.trips.options import TripOptions
from nextstop.data.trips.places import find_ids
from nextstop.errors import InputError
from nextstop.metrics.destinations import DEPTHS, TITLES, TripScores, measure_answers
from nextstop.pipelines.evaluation.result import Evaluation


@dataclass(frozen=True, eq=False)
class TripEvaluation(Evaluation):
    count_labels = {
        "trips": "trips scored",
        "users": "users",
        "trips_left_out": "trips of the truth left out",
        "trips_unscored": "predicted trips without truth",
    }

    def by_user(self) -> pa.Table:
        means = {name: self.scores.by_user(name).values for name in self.titles}
        return pa.table({"uid": self.scores.ids, "trips": np.bincount(self.scores.user), **means})

    def by_day(self) -> pa.Table:
        raise InputError("ranked destinations have no days. Use --by user.")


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
    counts = {
        "users": len(users),
        "trips": len(scored),
        "trips_left_out": len(answer) - len(scored),
        "trips_unscored": len(keys.user) - len(scored),
    }
    deepest = answers.rank.max()
    remarks = f" No trip has a rank past {deepest}." if deepest < max(DEPTHS) else ""
    return TripEvaluation(scores, TITLES, counts, remarks)
