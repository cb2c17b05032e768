import csv
import gzip
import json
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from nextstop.data.grid import Grid
from nextstop.data.io import writing
from nextstop.data.io.output_columns import forecast_table
from nextstop.data.io.reading import read_records
from nextstop.data.io.writing import check_output, write_tables
from nextstop.data.trajectories import Forecast, Slots
from nextstop.errors import InputError
from nextstop.pipelines.tasks.reading import day_of

ZURICH = Grid(
    crs="EPSG:32632",
    origin_meters=(420_000, 5_200_000),
    first_date=date(2024, 3, 31),
    timezone="Europe/Zurich",
)
AWKWARD_IDS = sorted(
    ["007", "=1+1", "'=1+1", "-5", "@a", "+41", "<script>", 'a,"b"\tc', "Éva", "NA"]
)


def forecast(grid, ids, top=2):
    """Every slot of day 0, on which Zurich's clocks skip an hour."""
    n = 48 * len(ids)
    random = np.random.default_rng(0)
    slots = Slots(grid, pa.array(ids), np.arange(0, n + 1, 48), np.zeros(n), np.arange(n) % 48)
    x, y = random.integers(1, 201, (2, n, 3))
    probability = np.tile([0.5, 0.25], (n, 1))
    probability[0, 1] = 0
    return Forecast.of(slots, x[:, 2], y[:, 2], (x[:, :top], y[:, :top], probability[:, :top]))


@pytest.mark.parametrize("ids", [AWKWARD_IDS, [-1, 2, 2**62 + 1]], ids=["text", "numbers"])
@pytest.mark.parametrize(
    ("grid", "extension"),
    [(grid, extension) for grid in (Grid(), ZURICH) for extension in ("csv", "tsv.gz", "parquet")]
    + [(ZURICH, "geojson"), (ZURICH, "geojson.gz")],
)
def test_our_output_reads_back_exactly(tmp_path, grid, extension, ids):
    written, path = forecast(grid, ids), tmp_path / f"out.{extension}"
    assert write_tables([forecast_table(written)], path) == written.n_rows
    read = read_records(path, grid=grid)
    assert read.ids == written.ids
    for name in ("offsets", "day", "slot", "x", "y"):
        assert np.array_equal(getattr(read, name), getattr(written, name))


def test_challenge_output_is_bare_integers_under_an_unquoted_header(tmp_path):
    written = forecast(Grid(), [7], top=0)
    write_tables([forecast_table(written)], tmp_path / "out.csv.gz")
    lines = [f"7,0,{t},{written.x[t]},{written.y[t]}\n" for t in range(48)]
    assert gzip.decompress((tmp_path / "out.csv.gz").read_bytes()).decode() == "".join(
        ["uid,d,t,x,y\n", *lines]
    )


def test_no_id_becomes_a_formula(tmp_path):
    write_tables([forecast_table(forecast(ZURICH, AWKWARD_IDS))], tmp_path / "out.csv")
    with (tmp_path / "out.csv").open(encoding="utf-8") as file:
        ids = {row["uid"] for row in csv.DictReader(file)}
    assert {"'=1+1", "''=1+1", "007"} <= ids
    assert not any(uid.startswith(("=", "+", "-", "@")) for uid in ids)


def test_likeliest_cells_are_columns_and_the_rest_is_elsewhere():
    first, second = forecast_table(forecast(ZURICH, [1])).slice(0, 2).to_pylist()
    assert list(first)[4:] == [
        *(f"{name}_{rank}" for rank in (1, 2) for name in ("lat", "lng", "probability")),
        "elsewhere",
    ]
    assert (first["lat_2"], first["elsewhere"], second["elsewhere"]) == (None, 0.5, 0.25)


def test_geojson_has_longitude_first_and_iso_times(tmp_path, monkeypatch):
    monkeypatch.setattr(writing, "BLOCK_ROWS", 20)
    table = forecast_table(forecast(ZURICH, ["a"], top=0))
    write_tables([table], tmp_path / "out.geojson")
    features = json.loads((tmp_path / "out.geojson").read_text())["features"]
    assert len(features) == 48
    assert features[21] == {
        "type": "Feature",
        "geometry": {
            "type": "Point",
            "coordinates": [table[n][21].as_py() for n in ("lng", "lat")],
        },
        "properties": {"uid": "a", "datetime": "2024-03-31T10:30:00"},
    }


@pytest.mark.parametrize("extension", ["csv.gz", "parquet", "geojson"])
def test_bytes_depend_on_the_rows_alone(tmp_path, monkeypatch, extension):
    monkeypatch.setattr(writing, "BLOCK_ROWS", 100)
    table = forecast_table(forecast(ZURICH, AWKWARD_IDS))
    write_tables([table], whole := tmp_path / f"whole.{extension}")
    pieces = [table[:0], *(table[i : i + 7] for i in range(0, len(table), 7))]
    write_tables(pieces, pieced := tmp_path / f"pieced.{extension}")
    assert whole.read_bytes() == pieced.read_bytes()


@pytest.mark.parametrize("extension", ["csv.gz", "parquet"])
def test_a_failure_midway_leaves_the_earlier_file(tmp_path, monkeypatch, extension):
    monkeypatch.setattr(writing, "BLOCK_ROWS", 10)

    def failing():
        yield forecast_table(forecast(Grid(), [1]))
        raise KeyboardInterrupt

    (path := tmp_path / f"out.{extension}").write_text("earlier")
    with pytest.raises(KeyboardInterrupt):
        write_tables(failing(), path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["earlier"]


def test_a_table_without_rows_keeps_its_columns(tmp_path):
    table = forecast_table(forecast(ZURICH, [1]))[:0]
    write_tables([table], tmp_path / "out.csv")
    write_tables([table], tmp_path / "out.geojson")
    assert list(pd.read_csv(tmp_path / "out.csv")) == table.column_names
    assert json.loads((tmp_path / "out.geojson").read_text())["features"] == []


def test_outputs_that_cannot_be_written_are_refused_beforehand(tmp_path):
    for name in ("out", "out.xlsx", "out.gz", "out.parquet.gz", "out.csv.bz2"):
        with pytest.raises(InputError, match="the format follows the extension"):
            check_output(tmp_path / name)
    with pytest.raises(InputError, match="is a folder"):
        check_output(tmp_path)
    with pytest.raises(InputError, match="GeoJSON needs latitude and longitude"):
        check_output(tmp_path / "out.geojson", has_degrees=False)
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="file is not a folder"):
        check_output(tmp_path / "file/deeper/out.csv")


def test_from_takes_a_day_or_a_date():
    assert [day_of(ZURICH, given) for given in ("61", 3, "2024-04-02", date(2024, 4, 1))] == [
        61,
        3,
        2,
        1,
    ]
    with pytest.raises(InputError, match="numbers its days"):
        day_of(Grid(), "2024-04-02")
    with pytest.raises(InputError, match="neither"):
        day_of(ZURICH, "02/04/2024")
