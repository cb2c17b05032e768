"""What docs/python.md promises."""

import inspect
import re
import subprocess
import sys

import pandas as pd
import polars as pl
import pytest
from journeys import town
from pages import gps_of, payload
from pyarrow import parquet

import nextstop
from nextstop.commands.table import COMMANDS
from nextstop.data.trips.options import TripKeywords
from nextstop.models.baselines import UserMode

SMALL_SESSION = """
import sys, nextstop
data, truth, out = sys.argv[1:]
nextstop.predict(data, out + ".csv", settings={"effort": "fast", "training_rows": 1000})
nextstop.report(out + ".csv", out + ".html", truth=truth, sample=1)
nextstop.crowd(data, days=1, model="slot-mode", min_count=0)
nextstop.backtest(data, models=["slot-mode"])
loaded = {"ray", "torch"} & sys.modules.keys()
sys.exit(f"loaded {loaded}" if loaded else 0)
"""

KINDS = {
    "pandas": pd.read_parquet,
    "polars": pl.read_parquet,
    "arrow": parquet.read_table,
    "text": str,
}


@pytest.fixture(scope="module")
def files(city, tmp_path_factory):
    folder = tmp_path_factory.mktemp("api")
    parquet.write_table(gps_of(city[1], [f"{n:03}" for n in range(40)]), folder / "gps.parquet")
    parquet.write_table(town(users=2, days=5), folder / "trips.parquet")
    return folder


def results_of(files, given):
    gps, trips = given(files / "gps.parquet"), given(files / "trips.parquet")
    asked = {"model": "slot-mode", "days": 2, "start": "2024-04-26"}
    forecast = nextstop.predict(gps, **asked)
    parquet.write_table(forecast, files / "forecast.parquet")
    predicted = given(files / "forecast.parquet")
    nextstop.report(predicted, files / "report.html", truth=gps, sample=1, title="Same")
    return [
        forecast,
        nextstop.evaluate(predicted, gps).as_dict(),
        nextstop.crowd(gps, min_count=1, **asked),
        nextstop.backtest(gps, models=["user-mode"]).as_dict(),
        nextstop.destinations(trips, trips, model="frequent"),
        payload(files / "report.html"),
    ]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_a_table_gives_what_its_file_gives(files, kind):
    assert results_of(files, KINDS[kind]) == results_of(files, lambda path: path)


def test_results_convert_to_pandas_and_polars_with_ids_and_times_intact(files):
    frame = pd.read_parquet(files / "gps.parquet")
    before = frame.copy()
    forecast = nextstop.predict(frame, model="user-mode", days=1)
    pd.testing.assert_frame_equal(frame, before)
    first = ("000", pd.Timestamp("2024-05-02"))
    assert tuple(forecast.to_pandas().iloc[0, :2]) == pl.from_arrow(forecast).row(0)[:2] == first


@pytest.mark.slow
def test_small_inputs_load_neither_ray_nor_torch_and_print_nothing(city_files, tmp_path):
    paths = [city_files / "data.csv.gz", city_files / "truth.csv.gz", tmp_path / "out"]
    ended = subprocess.run([sys.executable, "-c", SMALL_SESSION, *paths], capture_output=True)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, b"", b"")


def test_dropped_points_are_a_warning(files, caplog):
    frame = pd.read_parquet(files / "gps.parquet")
    frame.loc[5, ["lat", "lng"]] = 0.0
    nextstop.predict(frame, model="user-mode", days=1)
    (warning,) = (record for record in caplog.records if record.levelname == "WARNING")
    assert "dropped 1 point" in warning.message


def test_a_callers_ray_is_used_and_left_running(city_files, ray_cluster):
    import ray

    class Telling(UserMode):
        def _predict(self, city, users, request, tally):
            assert ray.get_runtime_context().get_task_id()
            return super()._predict(city, users, request, tally)

    kept = ray.put("the caller's")
    table = nextstop.predict(city_files / "data.csv.gz", model=Telling())
    assert ray.get(kept) == "the caller's"
    assert table == nextstop.predict(city_files / "data.csv.gz", model="user-mode", workers=0)


def test_every_command_is_a_documented_and_typed_function():
    for name, command in COMMANDS.items():
        keywords = {
            *inspect.signature(getattr(nextstop, name)).parameters,
            *TripKeywords.__annotations__,
        }
        assert command.flags.keys() - keywords <= {"json", "by", "config", "set"}
    for function in filter(inspect.isfunction, (getattr(nextstop, n) for n in nextstop.__all__)):
        _, parameters, _, _ = re.split(
            r"\n(?:Parameters|Returns|Raises)\n-+\n", inspect.getdoc(function)
        )
        documented = re.findall(r"\w+", " ".join(re.findall(r"^\S.*", parameters, re.MULTILINE)))
        assert sorted(documented) == sorted(inspect.signature(function).parameters)
        assert function.__annotations__.keys() == {
            *inspect.signature(function).parameters,
            "return",
        }


def test_a_mistake_is_an_input_error_and_a_value_error(files):
    with pytest.raises(nextstop.InputError, match=r"time_zone.*mean timezone") as caught:
        nextstop.predict(files / "gps.parquet", days=1, time_zone="Europe/Zurich")
    assert isinstance(caught.value, ValueError)
