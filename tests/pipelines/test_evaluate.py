import json

import pytest
from cities import write_csv
from commands import nextstop as run

import nextstop

TRUTH = [
    (1, 0, 0, 5, 5), (1, 1, 0, 5, 5), (1, 1, 1, 5, 5), (1, 2, 0, 5, 5),
    (2, 0, 0, 8, 9), (2, 1, 0, 8, 9),
]  # fmt: skip
PREDICTED = [(1, 1, 0, 5, 5), (1, 1, 1, 8, 9), (1, 1, 2, 1, 1), (3, 1, 0, 1, 1)]


def files(tmp_path, predicted=PREDICTED, truth=TRUTH):
    return write_csv(tmp_path / "predicted.csv", predicted), write_csv(
        tmp_path / "truth.csv", truth
    )


def test_only_the_truths_slots_in_the_predicted_period_are_scored(tmp_path):
    found = json.loads(run("evaluate", *files(tmp_path), "--json", "--by", "day").out)
    expected = {"edition": 2025, "users": 1, "rows": 2, "users_left_out": 1, "users_unscored": 1}
    expected |= {"accuracy": 0.5, "dtw": 2.5, "error_km": 1.25, "own_cells": 0.5, "city_cells": 1}
    assert {key: found[key] for key in expected} == expected
    assert [row["d"] for row in found["by_day"]] == [1]


def test_the_edition_is_printed_beside_its_scores(tmp_path):
    printed = run("evaluate", *files(tmp_path), "--edition", 2024).out
    assert "GEO-BLEU 2024" in printed
    assert "1 users of the truth left out" in printed


@pytest.mark.parametrize(
    ("predicted", "truth", "message"),
    [
        (PREDICTED[1:], TRUTH, r"predicted.csv: 1 rows .* no prediction.* uid 1, d 1, t 0"),
        (PREDICTED, [(1, 1, 0, 999, 999)], r"truth.csv: uid 1, d 1, t 0 is masked"),
        ([(1, 1, 0, 999, 999)], TRUTH, r"predicted.csv: .* is masked, not predicted"),
        ([(9, 1, 0, 1, 1)], TRUTH, "no row of a predicted user"),
    ],
)
def test_what_cannot_be_scored_is_refused(tmp_path, predicted, truth, message):
    with pytest.raises(nextstop.InputError, match=message):
        nextstop.evaluate(*files(tmp_path, predicted, truth))
