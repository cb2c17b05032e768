import json

import pytest
from cities import rows_of, write_csv
from commands import nextstop as run

import nextstop
from nextstop.data.synthetic.city import synthesize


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


def test_next_step_keeps_the_model_that_the_settings_name(whole):
    settings = {"model": "user-mode"}
    comparison = nextstop.backtest(whole, settings=settings, days=2, protocol="next-step")
    assert list(comparison.measures) == ["user-mode", "slot-mode", "bigram", "last-cell"]


def test_the_order_of_inputs_does_not_decide_the_protocol(whole, city_files):
    inputs = [whole, city_files / "data.csv.gz"]
    one, other = (
        nextstop.backtest(given, models=["user-mode"]) for given in (inputs, inputs[::-1])
    )
    assert one.facts == other.facts
    assert one.facts["protocol"] == "masked"


@pytest.mark.slow
def test_scores_say_if_a_saved_model_was_trained_on_the_scored_days(city, whole, tmp_path):
    rows = rows_of(city[1])
    other_city = synthesize(40, seed=2, days=30)[1]
    cities = {
        "all": whole,
        "earlier": write_csv(tmp_path / "earlier.csv", [row for row in rows if row[1] < 27]),
        "other": write_csv(tmp_path / "other.csv", rows_of(other_city)),
    }
    for name, data in cities.items():
        quick = {"effort": "fast", "training_rows": 6000, "epochs": 1}
        nextstop.train("routine", data, folder := tmp_path / name, settings=quick)
        nextstop.predict(whole, tmp_path / "out.csv", model=folder, days=4, start=27)
        results = (
            nextstop.evaluate(tmp_path / "out.csv", whole),
            nextstop.backtest(whole, models=[folder], days=4),
        )
        said = [
            "was trained on the data that it is asked about" in str(r.as_dict()) for r in results
        ]
        assert said == [name == "all"] * 2
