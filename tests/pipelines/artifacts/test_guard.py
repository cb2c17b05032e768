"""No command destroys a file of the user's, or reads its own result as data."""

import hashlib
from pathlib import Path

import pytest
from commands import nextstop as run
from journeys import town
from people import loggers

import nextstop
from nextstop.data.io.writing import write_tables

QUICK = "--model user-mode --days 1"
GRU = "train gru trips.csv --set epochs=1 --set width=16 --workers 0"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    points = loggers(days=4)
    Path("parts").mkdir()
    points[points.datetime < "2024-05-01"].to_csv("parts/early.csv", index=False)
    points[points.datetime >= "2024-05-01"].to_csv("parts/late.csv", index=False)
    points.to_csv("a.csv", index=False)
    points.to_csv("b.csv", index=False)
    write_tables([town(users=2, days=3)], "trips.csv")


def contents():
    return {f: hashlib.sha256(f.read_bytes()).digest() for f in Path().rglob("*") if f.is_file()}


def assert_refused(command, cause):
    before = contents()
    outcome = run(*command.split())
    assert (outcome.status, contents()) == (2, before)
    assert cause in outcome.err


@pytest.mark.parametrize(
    "command",
    [
        f"predict a.csv {QUICK} --out ./a.csv",
        f"predict a.csv {QUICK} --out parts/../a.csv",
        f"crowd a.csv {QUICK} --out a.csv",
        "destinations trips.csv --history trips.csv --places a.csv --out a.csv",
        "destinations trips.csv --history trips.csv --model mtsa-sc --out x.csv --recovered x.csv",
        "prepare parts --out parts --replace",
        "train user-mode parts --out parts",
    ],
)
def test_an_input_is_never_an_output(command):
    assert_refused(command, "is named twice")


@pytest.mark.parametrize(
    "command",
    [
        f"predict parts {QUICK} --out parts/late.csv",
        f"predict parts {QUICK} --out parts/forecast.csv",
        f"predict parts {QUICK} --out link/new/forecast.parquet",
        f"predict link a.csv {QUICK} --out parts",
        f"crowd parts {QUICK} --out parts/crowd.csv",
        "destinations trips.csv --history parts --out parts/ranked.csv",
        "prepare parts --out parts/prepared",
        "train gru parts --out parts/model",
        "tune similarity parts --out parts/search",
    ],
)
def test_nothing_is_written_into_a_folder_of_parts(command):
    Path("link").symlink_to("parts")
    assert_refused(command, "is inside the input")


def test_a_part_that_is_a_link_is_an_input_too():
    Path("parts/more.csv").symlink_to("../a.csv")
    assert_refused(f"predict parts {QUICK} --out a.csv", "is linked from the input")


def test_stored_inputs_keep_their_files_and_may_get_others():
    nextstop.prepare("a.csv", "city")
    nextstop.train("user-mode", "a.csv", "model")
    (shard,) = Path("city").glob("shard-*")
    assert_refused(f"predict city {QUICK} --out {shard}", "is part of the input")
    assert_refused("predict city --model model --days 1 --out model/metrics.csv", "is part of")
    for out in ("city/forecast.parquet", "model/forecast.csv"):
        (written,) = nextstop.predict("city", out, model="model", days=1)
        assert written.rows == 6 * 48


def test_results_that_lie_among_the_parts_are_not_history(caplog):
    expected = nextstop.predict("parts", model="slot-mode", days=1)
    nextstop.predict("a.csv", "parts/forecast.csv", model="user-mode", days=3)
    nextstop.crowd("a.csv", "parts/crowd.csv", model="user-mode", days=3)
    run(*GRU.split(), "--out", "parts/model")
    assert nextstop.predict("parts", model="slot-mode", days=1) == expected
    assert "left out crowd.csv, forecast.csv" in caplog.text


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("synth --users 5 --out out", "truth.csv.gz"),
        ("synth --users 5 --out out", "data.csv.gz"),
        ("synth --kind transit --users 5 --out out", "stations.csv"),
        ("demo --out out", "routine.csv.gz"),
        (f"{GRU} --out out", "metrics.csv"),
        (f"{GRU} --out out --restart", "checkpoints/checkpoint.json"),
        (f"{GRU} --out out --restart", "checkpoints/gru-epoch-1.safetensors"),
        ("train user-mode a.csv --out out", "model.json"),
        ("tune similarity a.csv --out out", "trials.csv"),
        ("tune similarity a.csv --out out", "search.json"),
        ("prepare a.csv --out out --replace", "prepared.json"),
        (f"predict a.csv b.csv {QUICK} --out out", "b.csv.gz"),
        (f"predict a.csv {QUICK} --out out/x.csv", "x.csv.manifest.json"),
        (f"predict a.csv {QUICK} --out out/x.csv", "x.csv.model/model.json"),
        (f"crowd a.csv {QUICK} --out out/x.csv", "x.csv.crowd.json"),
    ],
)
def test_a_users_own_file_in_an_output_folder_is_left_alone(command, name):
    (own := Path("out", name)).parent.mkdir(parents=True)
    own.write_text('{"mine": true}')
    assert_refused(command, f"{own} would be overwritten, and nextstop did not write it")


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("synth --users 5 --out out", "truth.csv.gz"),
        (f"predict a.csv b.csv {QUICK} --out out", "b.csv.gz"),
        (f"{GRU} --out out --restart", "metrics.csv"),
    ],
)
def test_a_command_replaces_its_own_files_until_the_user_does(command, name):
    assert [run(*command.split()).status for _ in range(2)] == [0, 0]
    Path("out", name).write_text("mine")
    assert_refused(command, "nextstop did not write it")


def test_training_deletes_no_checkpoint_but_its_own():
    run(*GRU.split(), "--out", "out")
    (own := Path("out/checkpoints/best-epoch-7.safetensors")).write_text("mine")
    assert run(*GRU.split(), "--out", "out", "--restart").status == 0
    assert own.read_text() == "mine"


def test_prepared_data_is_replaced_only_on_request():
    def first_day():
        return nextstop.predict("city", model="user-mode", days=1)["datetime"][0].as_py().day

    nextstop.prepare("parts/early.csv", "city")
    assert_refused("prepare parts/late.csv --out city", "Use --append to add to it, or --replace")
    assert first_day() == 1
    assert run("prepare", "parts", "--out", "city", "--replace").status == 0
    assert first_day() == 3
