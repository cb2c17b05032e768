from datetime import datetime

import numpy as np
import pandas as pd
import pytest
from commands import nextstop

from nextstop.data.io.documents import Document
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.output_columns import forecast_table
from nextstop.data.io.reading import read_pair, read_records
from nextstop.data.io.writing import write_tables
from nextstop.data.partitions import blocks
from nextstop.data.synthetic.city import synthesize
from nextstop.errors import InputError
from nextstop.pipelines.prepare import prepare

GPS = pd.DataFrame(
    {
        "uid": ["01", "02", "02", "03"],
        "datetime": [datetime(2024, 3, 1, hour) for hour in range(4)],
        "lat": [None, 47.3, 47.4, None],
        "lng": 8.5,
    }
)


def assert_same(one, other):
    assert (one.grid, one.ids) == (other.grid, other.ids)
    for name in ("offsets", *one.row_types):
        assert np.array_equal(getattr(one, name), getattr(other, name))


@pytest.fixture(scope="module")
def masked_city():
    return synthesize(12, 3, days=10)[0]


def test_shards_hold_whole_users_and_read_back_exactly(tmp_path, monkeypatch, masked_city):
    monkeypatch.setattr(blocks, "PARTITION_ROWS", 200)
    prepare(forecast_table(masked_city), tmp_path)
    shards = [pd.read_parquet(shard) for shard in sorted(tmp_path.glob("*.parquet"))]
    assert len(shards) > 2
    assert pd.concat(shards).uid.tolist() == masked_city.ids.to_pylist()
    assert_same(read_records(tmp_path), masked_city)


def test_several_cities_get_a_folder_each(tmp_path, masked_city):
    write_tables([forecast_table(masked_city)], tmp_path / "b.csv.gz")
    GPS.to_csv(tmp_path / "c.csv")
    prepare([tmp_path / "b.csv.gz", tmp_path / "c.csv"], tmp_path / "out")
    assert_same(read_records(tmp_path / "out/b"), masked_city)
    assert_same(read_records(tmp_path / "out/c"), read_records(GPS))
    with pytest.raises(InputError, match="holds several prepared cities"):
        read_records(tmp_path / "out")


def test_prepared_gps_data_pairs_with_points_beyond_its_grid(tmp_path):
    prepare(GPS, tmp_path)
    predicted, truth = read_pair(GPS.assign(lng=8.6), tmp_path)
    assert predicted.grid == truth.grid
    assert forecast_table(truth) == forecast_table(read_records(GPS))


def test_earlier_data_stays_whole_until_the_new_is(tmp_path, monkeypatch, masked_city):
    prepare(GPS, tmp_path)
    with monkeypatch.context() as patch:
        patch.setattr(Document, "write", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            prepare(forecast_table(masked_city), tmp_path, replace=True)
    assert_same(read_records(tmp_path), read_records(GPS))
    prepare(forecast_table(masked_city), tmp_path, replace=True)
    assert len(list(tmp_path.rglob("*.*"))) == 2


def test_a_changed_or_unfinished_folder_is_refused(tmp_path):
    prepare(GPS, tmp_path)
    (shard,) = tmp_path.glob("*.parquet")
    shard.write_bytes(shard.read_bytes()[:-1])
    with pytest.raises(InputError, match="has changed since it was written"):
        read_records(tmp_path)
    (tmp_path / "prepared.json").unlink()
    with pytest.raises(InputError, match=r"prepared\.json is missing"):
        read_records(tmp_path)


def test_options_cannot_silently_differ_from_those_prepared_with(tmp_path):
    options = ReadOptions(timezone="Europe/Zurich", cell_meters=250)
    prepare(GPS, tmp_path, timezone="Europe/Zurich", cell_meters=250)
    assert read_records(tmp_path, options).grid == read_records(tmp_path).grid
    with pytest.raises(InputError, match="--slot-minutes cannot change it"):
        read_records(tmp_path, ReadOptions(slot_minutes=60))


def test_the_command_reports_what_it_dropped_and_a_fault_leaves_its_output(tmp_path):
    GPS.rename(columns={"uid": "who"}).to_csv(gps := tmp_path / "gps.csv")
    done = nextstop("prepare", gps, "--out", tmp_path / "out", "--columns", "uid=who")
    assert done.status == 0
    assert "kept 2 of 4 points" in done.err
    assert "dropped 2 points with no" in done.err
    refused = nextstop("prepare", gps, "--out", tmp_path / "out", "--replace")
    assert refused.status == 2
    assert "gps.csv, line 1: no column for uid" in refused.err
    assert_same(read_records(tmp_path / "out"), read_records(GPS))


def test_a_folder_with_other_files_is_left_alone(tmp_path):
    GPS.to_csv(tmp_path / "gps.csv")
    with pytest.raises(InputError, match="holds other files"):
        prepare([tmp_path / "gps.csv"], tmp_path)
