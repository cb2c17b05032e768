"""GEO-BLEU and DTW beside the official scorer, on the same rows and one core."""

import argparse
import math
import sys

import numpy as np

from benchmarks.timing import print_rates, seconds
from nextstop.data.io.output_columns import forecast_table
from nextstop.data.io.reading import read_records
from nextstop.data.questions import hold_out
from nextstop.data.synthetic.city import synthesize
from nextstop.metrics.dtw import dtw_by_day
from nextstop.metrics.geobleu import geobleu_by_day
from nextstop.metrics.scores import day_offsets, score
from nextstop.models.forecaster import Request
from nextstop.models.registry import create


def user_rows(trajectories):
    """For each user, the list of `(uid, d, t, x, y)` that the official scorer takes."""
    rows = list(zip(*forecast_table(trajectories).to_pydict().values(), strict=True))
    return [rows[trajectories.rows(user)] for user in range(trajectories.n_users)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scorer", required=True, help="a clone of github.com/yahoojapan/geobleu")
    parser.add_argument("--data", help="a challenge file; by default a synthetic city")
    parser.add_argument("--users", type=int, default=100)
    arguments = parser.parse_args()
    sys.path.insert(0, arguments.scorer)
    import geobleu

    observed = read_records(arguments.data).observed() if arguments.data else synthesize(100)[1]
    task, truth = hold_out(observed, 15, "masked", arguments.users)
    model, truth = create("slot-mode"), truth.take(task.users)
    predicted = model.predict(model.prepare(task), task.users, Request())
    pairs = list(zip(user_rows(predicted), user_rows(truth), strict=True))

    offsets, cells = day_offsets(truth), [(rows.x, rows.y) for rows in (predicted, truth)]
    contests = {
        "geobleu": (lambda: geobleu_by_day(offsets, *cells, 5), geobleu.calc_geobleu_single),
        "dtw": (lambda: dtw_by_day(offsets, *cells, False), geobleu.calc_dtw_single),
    }
    for name, (ours, official) in contests.items():
        found = []

        def theirs(official=official, found=found):
            found.extend(official(*pair) for pair in pairs)

        rates = {
            "nextstop": len(pairs) / seconds(ours, 50),
            "official scorer": len(pairs) / seconds(theirs, 1, warm_up=False),
        }
        assert math.isclose(np.mean(found), score(predicted, truth).overall()[name], rel_tol=1e-9)
        print_rates(f"{name}: {truth.n_rows:,} rows of {len(pairs)} users", "users", rates)


if __name__ == "__main__":
    main()
