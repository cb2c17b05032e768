"""A city that goes through partitions on disk gives what it gives in memory."""

import hashlib
import logging

import pandas as pd
import pytest
from partitioned import in_partitions
from people import loggers
from pyarrow import parquet

import nextstop
from nextstop.data import tasks
from nextstop.data.io.output_columns import forecast_table
from nextstop.data.io.reading import read_records
from nextstop.data.partitions.tasks import PartitionedTask
from nextstop.data.trips.options import TripOptions
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.execution import Execution
from nextstop.pipelines.tasks.destinations import read_history

pytestmark = pytest.mark.slow

FAST = {"effort": "fast", "training_rows": 6000}
MODELS = ["slot-mode", "similarity", "similarity:preset=paper", "routine:training_rows=0"]


@pytest.fixture(scope="module")
def rows(city_files):
    return pd.read_csv(city_files / "data.csv.gz")


@pytest.fixture(scope="module")
def points():
    """Two countries, a stray date, a repeated row, and someone who was never placed."""
    tokyo = loggers(5, 10, (35.68, 139.69), seed=1).assign(uid=lambda rows: "t" + rows.uid)
    points = pd.concat([loggers(7, 10), tokyo], ignore_index=True)
    odd = (
        points[:1].assign(datetime=pd.Timestamp("1970-01-02")),
        points[:1].assign(uid="q", lat=0, lng=0),
    )
    return pd.concat([points, points[5:9], *odd]).sample(frac=1, random_state=0)


def saved(frame, path):
    if path.suffix == ".parquet":
        frame.to_parquet(path, row_group_size=700)
    elif path.suffix:
        frame.to_csv(path, index=False)
    else:
        path.mkdir()
        for number in range(4):
            frame[number::4].to_csv(path / f"{number}.csv.gz", index=False)
    return path


def both_ways(function, *arguments, **keywords):
    in_memory = function(*arguments, **keywords)
    with in_partitions():
        return in_memory, function(*arguments, **keywords)


@pytest.mark.parametrize("name", ["city.csv", "city.csv.gz", "city.parquet", "parts"])
@pytest.mark.parametrize("shuffled", [False, True])
def test_any_form_and_order_gives_the_same_forecast(rows, name, shuffled, tmp_path, caplog):
    data = saved(rows.sample(frac=1, random_state=0) if shuffled else rows, tmp_path / name)
    with in_partitions(), caplog.at_level(logging.INFO, "nextstop"):
        assert nextstop.predict(data, model="slot-mode") == nextstop.predict(
            rows, model="slot-mode"
        )
    assert f"{len(rows):,} records in" in caplog.text
    assert " in 1 partition" not in caplog.text


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("asked", [{}, {"days": 2, "start": 20}])
def test_every_model_answers_alike_with_a_sample_for_fitting(city_files, model, asked, monkeypatch):
    monkeypatch.setattr(tasks, "SAMPLE_USERS", 25)
    one, other = both_ways(nextstop.predict, city_files / "data.csv.gz", model=model, **asked)
    assert one == other


@pytest.mark.parametrize("model", MODELS[1::2])
def test_gps_points_of_two_countries(points, model, tmp_path, caplog):
    data = saved(points, tmp_path / "gps.csv")
    with caplog.at_level(logging.INFO, "nextstop"):
        one, other = both_ways(nextstop.predict, data, model=model, days=2, top=2)
    assert one == other
    assert "timezone" in one.column_names
    assert caplog.text.count(f"kept {len(points) - 2:,} of {len(points):,} points") == 2


def test_stays_and_crowds(points, tmp_path):
    data = saved(points, tmp_path / "gps.csv")
    one, other = both_ways(nextstop.stays, data)
    assert one == other == nextstop.stays(nextstop.prepare(data, tmp_path / "prepared")[0])
    one, other = both_ways(nextstop.crowd, data, days=1, min_count=1, model="similarity")
    assert one == other


@pytest.mark.parametrize("protocol", ["masked", "forecast", "next-step"])
def test_backtests(city_files, protocol):
    asked = {"models": ["bigram"], "protocol": protocol, "users": 9}
    one, other = both_ways(nextstop.backtest, city_files / "data.csv.gz", **asked)
    assert one.as_dict() == other.as_dict()


@pytest.mark.parametrize("truth_as", ["file", "prepared", "text ids"])
def test_scores_of_masked_rows(city, city_files, truth_as, tmp_path):
    nextstop.predict(city_files / "data.csv.gz", out := tmp_path / "out.csv", model="bigram")
    rows = forecast_table(city[1]).to_pandas()
    if truth_as == "text ids":
        rows = pd.concat([rows, rows[-5:].assign(uid="ann")])
    truth = saved(rows, tmp_path / "truth.csv")
    if truth_as == "prepared":
        (truth,) = nextstop.prepare(truth, tmp_path / "prepared")
    one, other = both_ways(nextstop.evaluate, out, truth)
    assert (one.as_dict(), one.by_user()) == (other.as_dict(), other.by_user())
    assert (bool(one.rows), other.rows) == (True, None)
    saved(pd.read_csv(out).drop([4, 300]), out)
    with in_partitions(), pytest.raises(nextstop.InputError, match="2 rows of the truth have no"):
        nextstop.evaluate(out, truth)


def test_scores_of_gps_points(points, tmp_path):
    truth, out = saved(points, tmp_path / "gps.csv"), tmp_path / "out.parquet"
    nextstop.predict(points[points.uid != "p3"], out, model="user-mode", days=2, start="2024-05-06")
    one, other = both_ways(nextstop.evaluate, out, truth)
    assert one.as_dict() == other.as_dict()
    assert one.counts["users_left_out"] == 1
    assert other.rows is None


def test_a_network_streams_users_from_beyond_its_sample(city_files, monkeypatch):
    monkeypatch.setattr(tasks, "SAMPLE_USERS", 10)
    seen, draw = [], PartitionedTask.draw

    def watched(city, random):
        drawn = draw(city, random)
        seen.append(set(drawn.history.ids.to_pylist()) - set(city.sample.history.ids.to_pylist()))
        return drawn

    monkeypatch.setattr(PartitionedTask, "draw", watched)
    settings = {"epochs": 2, "groups": False, "epoch_examples": 1000}
    one, other = both_ways(
        nextstop.train, "adversarial", city_files / "data.csv.gz", settings=settings
    )
    assert one.weights() == other.weights()
    assert set() != seen[0] != seen[1]
    assert seen[:2] == seen[2:]


def test_a_forecast_is_explained_from_partitions_and_from_memory(city_files, tmp_path):
    with in_partitions():
        nextstop.predict(city_files / "data.csv.gz", tmp_path / "out.csv", model="similarity")
    one, other = both_ways(nextstop.explain, tmp_path / "out.csv", 35)
    assert one == other
    assert sorted(path.name for path in tmp_path.iterdir()) == ["out.csv", "out.csv.manifest.json"]


@pytest.fixture(scope="module")
def trip_tables(tmp_path_factory, city_files):
    """Histories of each kind, with the keywords that go with them."""
    folder = tmp_path_factory.mktemp("trips")
    taps, stations = nextstop.synth(folder, kind="transit", users=12)
    located = pd.read_csv(taps).merge(pd.read_csv(stations), "left", "place")
    ends = [located[side::2].reset_index() for side in (0, 1)]
    rides = ends[0][["uid"]].assign(origin=ends[0].place, destination=ends[1].place)
    rides = rides.assign(start=ends[0].datetime, end=ends[1].datetime)
    return {
        "taps": (taps, {"places": stations}),
        "located taps": (saved(located.sample(frac=1, random_state=0), folder / "located.csv"), {}),
        "rides": (saved(rides, folder / "rides.parquet"), {"places": stations}),
        "gps": (saved(loggers(6, 14, minutes=5), folder / "gps.csv"), {}),
        "cells": (city_files / "data.csv.gz", {"gap_minutes": 240}),
    }


@pytest.mark.parametrize("kind", ["taps", "located taps", "rides", "gps", "cells"])
def test_a_history_of_trips_is_the_same_from_partitions(trip_tables, kind):
    def trips_in(history, keywords):
        with Execution(Compute(0)) as execution:
            found = read_history([history], TripOptions.parse(keywords), None, execution)
            trips = found.summarized(lambda trips: trips, execution.stages)
        points, place = trips.points, trips.places.ids.take(trips.points.place).to_pylist()
        columns = trips.offsets, trips.user_offsets, points.arrival, points.lat, points.clock_shift
        return bool(found.partitions), trips.ids, place, [column.tolist() for column in columns]

    one, other = both_ways(trips_in, *trip_tables[kind])
    assert (one[0], other[0]) == (False, True)
    assert one[1:] == other[1:]


def test_destinations_use_every_users_trips_though_a_sample_is_fitted_on(trip_tables, monkeypatch):
    history, keywords = trip_tables["taps"]
    taps = pd.read_csv(history).query("tap == 'in'").groupby("uid").tail(1).drop(columns="tap")
    one, other = both_ways(
        nextstop.backtest, history, models=["markov"], missing_rate=0.2, **keywords
    )
    assert one.as_dict() == other.as_dict()
    monkeypatch.setattr(tasks, "SAMPLE_ROWS", 100)
    asked = taps.assign(trip=1), history
    one, other = both_ways(nextstop.destinations, *asked, model="markov", **keywords)
    assert one == other


def test_trips_are_cut_and_gathered_on_workers(trip_tables, ray_cluster):
    history, keywords = trip_tables["rides"]
    asked = {"models": ["frequent"], **keywords}
    with in_partitions():
        on_workers = nextstop.backtest(history, workers=2, **asked)
    assert on_workers.as_dict() == nextstop.backtest(history, workers=0, **asked).as_dict()


def test_line_ends_in_quotes_are_not_cut(rows, tmp_path):
    data = saved(rows[:4000].assign(note="a\n1,1,1,1,1,b\n" * 3), tmp_path / "city.csv")
    one, other = both_ways(nextstop.predict, data, model="user-mode", days=1)
    assert one == other


def test_a_fault_in_a_late_split_has_its_line_number(rows, tmp_path):
    data = saved(rows.assign(t=rows.t.mask(rows.index == 7000, 50)), tmp_path / "city.csv")
    with in_partitions(), pytest.raises(nextstop.InputError, match=r"city.csv, line 7002: t is"):
        nextstop.predict(data, model="user-mode")


def test_a_conflict_between_splits_is_refused(rows, tmp_path):
    data = saved(pd.concat([rows, rows[:1].assign(x=7, y=7)]), tmp_path / "city.csv")
    with (
        in_partitions(),
        pytest.raises(nextstop.InputError, match=r"user 1 is in cell 7,7.*conflicts"),
    ):
        nextstop.predict(data, model="user-mode")


def test_one_late_word_makes_every_id_text(rows, tmp_path):
    data = saved(pd.concat([rows, rows[:9].assign(uid="ann")]), tmp_path / "city.csv")
    one, other = both_ways(nextstop.predict, data, model="user-mode", days=1)
    assert one == other
    assert one["uid"].unique().to_pylist()[:3] == ["1", "10", "11"]


def test_late_rows_settle_the_order_of_earlier_dates(tmp_path):
    points = loggers(6, 14, start="2024-05-01").sort_values("datetime", kind="stable")
    spelled = points.assign(datetime=points.datetime.dt.strftime("%d/%m/%Y %H:%M"))
    with in_partitions():
        found = nextstop.predict(saved(spelled, tmp_path / "gps.csv"), model="slot-mode", days=1)
    assert found == nextstop.predict(points, model="slot-mode", days=1)


def test_parts_are_committed_by_a_marker_and_read_as_one_table(city_files, tmp_path):
    data, out = city_files / "data.csv.gz", tmp_path / "week"
    with in_partitions():
        (written,) = nextstop.predict(data, f"{out}/", model="similarity", days=7)
    expected = nextstop.predict(data, model="similarity", days=7)
    assert parquet.read_table(out).to_pandas().equals(expected.to_pandas())
    listed = [line.split() for line in (out / "_SUCCESS").read_text().splitlines()[1:]]
    assert len(listed) > 3
    assert sum(int(count) for _, count, _ in listed) == written.rows == read_records(out).n_rows
    assert all(hashlib.sha256((out / name).read_bytes()).hexdigest() == h for h, _, name in listed)
    assert nextstop.explain(out, 3).facts["model"] == "similarity"

    nextstop.predict(data, f"{out}/", model="user-mode", days=1)
    assert sorted(path.name for path in out.iterdir()) == ["_SUCCESS", "part-00000.parquet"]


def test_parts_replace_nobody_elses_and_are_refused_until_whole(city_files, tmp_path, monkeypatch):
    asked = {"data": city_files / "data.csv.gz", "model": "user-mode", "days": 1}
    (tmp_path / "spark").mkdir()
    for name in ("_SUCCESS", "part-00000.parquet"):
        (tmp_path / "spark" / name).touch()
    with pytest.raises(nextstop.InputError, match="holds other files"):
        nextstop.predict(out=f"{tmp_path}/spark/", **asked)
    with monkeypatch.context() as patch:
        patch.setattr("nextstop.data.io.storage.Location.sha256", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            nextstop.predict(out=f"{tmp_path}/out/", **asked)
    with pytest.raises(nextstop.InputError, match="is not whole"):
        read_records(tmp_path / "out")
    nextstop.predict(out=f"{tmp_path}/out/", **asked)
    assert read_records(tmp_path / "out").n_rows == 40 * 48


@pytest.mark.parametrize("model", ["similarity", "routine"])
def test_output_is_identical_in_one_process_and_on_workers(rows, model, ray_cluster, tmp_path):
    data = saved(rows.sample(frac=1, random_state=0), tmp_path / "city.csv")
    asked = {"model": model, "settings": FAST if model == "routine" else None}
    nextstop.predict(data, tmp_path / "memory.csv", workers=0, **asked)
    for workers in (1, 2):
        with in_partitions():
            nextstop.predict(data, tmp_path / "workers.csv", workers=workers, **asked)
        assert (tmp_path / "workers.csv").read_bytes() == (tmp_path / "memory.csv").read_bytes()


def test_gps_stages_run_on_workers(points, ray_cluster, tmp_path):
    data, asked = saved(points, tmp_path / "parts"), {"days": 1, "model": "similarity"}
    with in_partitions():
        (folder,) = nextstop.prepare(data, tmp_path / "prepared", workers=2)
        nextstop.predict(folder, f"{tmp_path}/day/", workers=2, **asked)
        nextstop.stays(data, f"{tmp_path}/stays/", workers=2)
        crowd = nextstop.crowd(data, workers=2, min_count=1, **asked)
    for name, expected in (
        ("day", nextstop.predict(points, workers=0, **asked)),
        ("stays", nextstop.stays(points, workers=0)),
    ):
        assert parquet.read_table(tmp_path / name).to_pylist() == expected.to_pylist()
    assert crowd == nextstop.crowd(points, workers=0, min_count=1, **asked)


def test_no_output_replaces_a_part_or_prepared_rows_that_it_reads(points, tmp_path):
    asked = {"model": "user-mode", "days": 1}
    (folder,) = nextstop.prepare(points, tmp_path / "prepared")
    nextstop.predict(folder, f"{tmp_path}/out/", **asked)
    with pytest.raises(nextstop.InputError, match="holds an input"):
        nextstop.predict(tmp_path / "out/part-00000.parquet", f"{tmp_path}/out/", **asked)
    with pytest.raises(nextstop.InputError, match="is part of the input"):
        nextstop.predict(folder, next(tmp_path.glob("prepared/rows/*")), **asked)
