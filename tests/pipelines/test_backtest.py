import json

import pytest
from cities import rows_of, write_csv
from commands import nextstop as run

import nextstop


@pytest.fixture
def whole(city, tmp_path):
    return write_csv(tmp_path / "whole.csv", rows_of(city[1]))


def test_a_forecast_backtest_equals_predicting_from_that_day_and_evaluating(whole):
    comparison = nextstop.backtest(whole, models=["slot-mode"], days=4)
    predicted = nextstop.predict(whole, model="slot-mode", days=4, start=27)
    assert comparison.facts["protocol"] == "forecast"
    assert comparison.estimates()["slot-mode"] == nextstop.evaluate(predicted, whole).estimates()


def test_masked_data_gets_the_masked_protocol_and_paired_differences(city_files):
    models = ["--model", "bigram", "--model", "bigram:top_p=0.2", "--model", "user-mode"]
    command = ["backtest", city_files / "data.csv.gz", *models, "--days", 5, "--set", "top_p=0.2"]
    found = json.loads(run(*command, "--json").out)
    assert (found["protocol"], found["users"]) == ("masked", 14)
    assert found["differences"]["bigram:top_p=0.2"]["geobleu"] == {"value": 0, "low": 0, "high": 0}
    first, last = (found["models"][name]["dtw"]["value"] for name in ("bigram", "user-mode"))
    assert found["differences"]["user-mode"]["dtw"]["value"] == pytest.approx(last - first)
    assert run(*command).out.startswith("Protocol masked")


def test_next_step_always_shows_the_copy_baseline_and_leads_with_error(city, tmp_path):
    newcomer = [(99, 30, 0, 1, 1), (99, 30, 1, 1, 1)]
    data = write_csv(tmp_path / "city.csv", rows_of(city[1]) + newcomer)
    comparison = nextstop.backtest(data, models=["user-mode"], days=2, protocol="next-step")
    assert list(comparison.measures) == ["user-mode", "last-cell"]
    assert next(iter(comparison.titles)) == "error_km"
    assert list(comparison.notes["last-cell"].values()) == [1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"models": ["similarity"], "protocol": "next-step"}, "has no next-step protocol"),
        ({"models": ["bigram", "user-mode"], "settings": {"top": 1}}, "Did you mean top_p"),
        ({"models": ["user-mode"], "days": 30}, "cannot hide 30 days"),
    ],
)
def test_mistakes_are_explained(whole, options, message):
    with pytest.raises(nextstop.InputError, match=message):
        nextstop.backtest(whole, **options)


def test_a_lone_stragglers_last_days_are_not_the_ones_scored(city, tmp_path):
    straggler = [(1, day, 0, 1, 1) for day in range(31, 90)]
    data = write_csv(tmp_path / "city.csv", rows_of(city[1]) + straggler)
    assert nextstop.backtest(data, models=["user-mode"], days=5).facts["users"] == 40
