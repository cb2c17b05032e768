import gzip
import json
import random

import pyarrow as pa
import pytest
from cities import rows_of, write_csv
from commands import nextstop as run
from pyarrow import csv, parquet

import nextstop
from nextstop.actors.query import ShardJob
from nextstop.data.io.storage import Location
from nextstop.pipelines.artifacts.resuming import scratch_for

HISTORY = [(1, 0, 0, 5, 5), (1, 0, 1, 5, 5), (1, 0, 2, 6, 6)]
MASKED = [(1, 1, 0, 999, 999)]


def lines(path):
    return gzip.decompress(path.read_bytes()).decode().splitlines()


@pytest.fixture
def data(city_files):
    return city_files / "data.csv.gz"


@pytest.fixture
def shards_run(monkeypatch):
    """The shards that are computed, with Ctrl-C after `shards_run.limit` of them."""

    class Log(list):
        limit = None

    log, compute = Log(), ShardJob.__call__

    def watched(job, number, users):
        if len(log) == log.limit:
            log.limit = None
            raise KeyboardInterrupt
        log.append(users.tolist())
        return compute(job, number, users)

    monkeypatch.setattr(ShardJob, "__call__", watched)
    return log


def test_output_is_the_masked_rows_as_bare_integers_in_order(city, data, tmp_path):
    out = tmp_path / "out.csv.gz"
    outcome = run("predict", data, "--model", "slot-mode", "--out", out)
    header, *rows = lines(out)
    masked = rows_of(city[0].where(city[0].masked))
    assert header == "uid,d,t,x,y"
    assert [tuple(map(int, row.split(",")))[:3] for row in rows] == [row[:3] for row in masked]
    assert f"Wrote {len(masked):,} rows for 12 users" in outcome.out
    assert {path.name for path in tmp_path.iterdir()} == {"out.csv.gz", "out.csv.gz.manifest.json"}


def test_row_order_format_and_tables_in_memory_change_nothing(data, tmp_path):
    header, *rows = lines(data)
    random.Random(0).shuffle(rows)
    (tmp_path / "bare.csv").write_text("\n".join(rows))
    table = csv.read_csv(pa.py_buffer("\n".join([header, *rows]).encode()))
    parquet.write_table(table, tmp_path / "city.parquet")
    expected = nextstop.predict(data, model="bigram")
    for given in (tmp_path / "bare.csv", tmp_path / "city.parquet", table):
        assert nextstop.predict(given, model="bigram") == expected
    assert nextstop.predict(data, model="bigram", seed=1) != expected


@pytest.mark.parametrize("model", ["routine", "similarity"])
def test_output_is_identical_in_one_process_and_on_one_or_two_workers(
    data, tmp_path, ray_cluster, model
):
    outputs = [tmp_path / f"{workers}.csv.gz" for workers in range(3)]
    for workers, out in enumerate(outputs):
        nextstop.predict(data, out, model=model, workers=workers)
    assert len({out.read_bytes() for out in outputs}) == 1


def test_more_workers_than_cpus_is_refused(data, ray_cluster):
    with pytest.raises(nextstop.InputError, match=r"cannot place 3 worker.*has 2 CPUs"):
        nextstop.predict(data, model="user-mode", workers=3)


@pytest.mark.slow
def test_an_interrupted_run_keeps_the_old_output_and_resumes(data, tmp_path, shards_run):
    out = tmp_path / "out.csv"
    out.write_text("earlier")
    shards_run.limit = 3
    with pytest.raises(KeyboardInterrupt):
        nextstop.predict(data, out)
    assert out.read_text() == "earlier"
    nextstop.predict(data, out)
    assert [user for shard in shards_run for user in shard] == list(range(12))
    assert csv.read_csv(out).to_pylist() == nextstop.predict(data).to_pylist()
    assert not list(tmp_path.glob(".*"))


@pytest.mark.parametrize("change", [{"seed": 1}, {"settings": {"top_p": 0.9}}, "input"])
def test_shards_of_other_input_or_settings_are_not_reused(data, tmp_path, shards_run, change):
    city, out = tmp_path / "city.csv", tmp_path / "out.csv"
    city.write_text("\n".join(lines(data)))
    shards_run.limit = 3
    with pytest.raises(KeyboardInterrupt):
        nextstop.predict(city, out, model="bigram")
    if change == "input":
        city.write_text("\n".join([*lines(data), "29,0,0,1,1"]))
        change = {}
    shards_run.clear()
    nextstop.predict(city, out, model="bigram", **change)
    assert sum(map(len, shards_run)) == 12


def test_a_second_run_aimed_at_the_same_output_is_refused(data, tmp_path):
    with scratch_for(Location.of(tmp_path / "out.csv")):
        outcome = run("predict", data, "--model", "user-mode", "--out", tmp_path / "out.csv")
    assert (outcome.status, "another run is writing" in outcome.err) == (2, True)


def test_days_forecasts_every_slot_for_everyone_and_counts_stale_users(tmp_path):
    data = write_csv(tmp_path / "city.csv", [*HISTORY, (2, 30, 7, 9, 9)])
    outcome = run("predict", data, "--days", 2, "--out", tmp_path / "out.parquet")
    table = parquet.read_table(tmp_path / "out.parquet")
    expected = [(uid, day, slot) for uid in (1, 2) for day in (31, 32) for slot in range(48)]
    assert [tuple(row.values())[:3] for row in table.to_pylist()] == expected
    assert "before the forecast begins: 1" in outcome.out
    assert "objective accuracy" in outcome.err


def test_several_cities_give_a_folder_and_are_kept_apart(tmp_path):
    north = write_csv(tmp_path / "north.csv", HISTORY + MASKED)
    south = write_csv(tmp_path / "south.csv", [(1, 0, 0, 80, 90), *MASKED])
    nextstop.predict([north, south], tmp_path / "out", model="similarity")
    assert lines(tmp_path / "out/north.csv.gz")[1:] == ["1,1,0,5,5"]
    assert lines(tmp_path / "out/south.csv.gz")[1:] == ["1,1,0,80,90"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"uid,d,t,x\n1,0,0,5\n", "y"),
        (b"uid,d,t,x,y\n1,0,0,5,5\n1,0,1,five,5\n", "line 3"),
        (b"uid,d,t,x,y\n1,0,0,5,5\n1,0,1,201,5\n", "line 3"),
        (b"uid,d,t,x,y\n1,0,0,5,5\n1,0,0,6,5\n", "line 3"),
        (b"uid,d,t,x,y\n1,0,0,5,5\n", "nothing to predict"),
        (b"", "empty"),
        (None, "truncated"),
    ],
)
def test_bad_input_is_named_with_status_2_and_leaves_the_output_alone(
    data, tmp_path, content, message
):
    bad, out = tmp_path / "bad.csv.gz", tmp_path / "out.csv"
    bad.write_bytes(data.read_bytes()[:-2000] if content is None else gzip.compress(content))
    out.write_text("earlier")
    outcome = run("predict", bad, "--model", "user-mode", "--out", out)
    last_line = outcome.err.splitlines()[-1]
    assert (outcome.status, str(bad) in last_line, message in last_line) == (2, True, True)
    assert {path.name for path in tmp_path.iterdir()} == {bad.name, out.name}
    assert out.read_text() == "earlier"


def test_the_input_is_never_overwritten(tmp_path):
    data = write_csv(tmp_path / "city.csv", HISTORY + MASKED)
    (tmp_path / "link").symlink_to(tmp_path)
    with pytest.raises(nextstop.InputError, match="would be overwritten"):
        nextstop.predict(data, tmp_path / "link/city.csv")


def test_set_overrides_the_config_file_which_may_name_the_model(data, tmp_path):
    config, out = tmp_path / "best.yaml", tmp_path / "out.csv"
    config.write_text("model: similarity\npreset: paper\nneighbours: 4\n")
    run("predict", data, "--config", config, "--set", "neighbours=2", "--out", out)
    manifest = json.loads((tmp_path / "out.csv.manifest.json").read_text())
    assert manifest["model"] == "similarity"
    assert (manifest["settings"]["preset"], manifest["settings"]["neighbours"]) == ("paper", 2)


def test_explain_refuses_other_data_a_changed_output_and_an_unknown_user(tmp_path):
    data, out = write_csv(tmp_path / "city.csv", HISTORY + MASKED), tmp_path / "out.csv"
    nextstop.predict(data, out, model="user-mode")
    found = json.loads(run("explain", out, "--user", 1, "--json").out)
    assert found["Most visited cells"][0] == {"x": 5, "y": 5, "records": 2}
    assert "has no user 7" in run("explain", out, "--user", 7).err

    moved = data.rename(tmp_path / "moved.csv")
    assert "which is gone" in run("explain", out, "--user", 1).err
    assert run("explain", out, "--user", 1, "--data", moved).status == 0
    write_csv(data, HISTORY[1:] + MASKED)
    assert "is not what" in run("explain", out, "--user", 1).err
    write_csv(out, [(1, 1, 0, 9, 9)])
    assert "has changed" in run("explain", out, "--user", 1, "--data", moved).err
