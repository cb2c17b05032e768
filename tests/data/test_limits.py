"""Small files that would fill the memory are refused, by a program that may use 4 GiB."""

import bz2
import gzip
import resource
import subprocess
from compression import zstd

import numpy as np
import pyarrow as pa
import pytest
from commands import PROGRAM
from people import loggers
from pyarrow import parquet

import nextstop

ROWS = 24_000
HEADER, ROW = b"uid,datetime,lat,lng\n", b"1,2024-05-01 08:00,47.1,8.1\n"


def refusal(*arguments):
    def cap():
        resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))

    ended = subprocess.run([*PROGRAM, *arguments], preexec_fn=cap, capture_output=True, text=True)
    assert ended.returncode == 2, ended.stderr
    return ended.stderr


def refused_prediction(path):
    return refusal("predict", path, "--days", "1", "--out", path.with_name("out.csv"))


def repeated(value, rows=ROWS):
    return pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [value])


def with_column(name, values):
    columns = {"uid": 1, "datetime": "2024-05-01 08:00", "lat": 47.1, "lng": 8.1}
    return pa.table({key: pa.repeat(v, len(values)) for key, v in columns.items()} | {name: values})


@pytest.mark.parametrize("name", ["uid", "datetime"])
@pytest.mark.slow
def test_a_long_value_in_a_parquet_dictionary(name, tmp_path):
    table = with_column(name, repeated("x" * 10**6))
    parquet.write_table(table, tmp_path / "long.parquet", compression="zstd", store_schema=False)
    message = refused_prediction(tmp_path / "long.parquet")
    assert f"row 1: {name} is longer than the limit of 256 bytes" in message


@pytest.mark.parametrize("encoding", ["PLAIN", "DELTA_BYTE_ARRAY"])
@pytest.mark.slow
def test_long_ids_in_other_parquet_encodings(encoding, tmp_path):
    table = with_column("uid", pa.repeat("x" * 10**6, 40))
    how = {"compression": "zstd", "use_dictionary": False, "column_encoding": {"uid": encoding}}
    parquet.write_table(table, tmp_path / "long.parquet", **how)
    assert "uid is longer than the limit" in refused_prediction(tmp_path / "long.parquet")


@pytest.mark.slow
def test_a_parquet_file_of_too_many_rows(tmp_path):
    table = with_column("datetime", pa.repeat(pa.scalar(1714550400, pa.timestamp("s")), 1 << 20))
    parquet.write_table(table, tmp_path / "one.parquet", compression="zstd")
    (tmp_path / "parts").mkdir()
    for number in range(100):
        (tmp_path / f"parts/{number}.parquet").hardlink_to(tmp_path / "one.parquet")
    assert "more rows than the limit of" in refused_prediction(tmp_path / "parts")


@pytest.mark.parametrize(("ending", "library"), [("gz", gzip), ("zst", zstd), ("bz2", bz2)])
@pytest.mark.slow
def test_a_compressed_file_that_expands_without_end(ending, library, tmp_path):
    path = tmp_path / f"rows.csv.{ending}"
    path.write_bytes(library.compress(HEADER) + library.compress(ROW * (1 << 16)) * 3000)
    assert "expands to over 200 times its size" in refused_prediction(path)


@pytest.mark.slow
def test_compressed_geojson_and_submissions_too(city_files, tmp_path):
    (tmp_path / "x.geojson.gz").write_bytes(gzip.compress(b" " * (1 << 22)) * 2000)
    assert "expands to over" in refused_prediction(tmp_path / "x.geojson.gz")
    (tmp_path / "x.csv.gz").write_bytes(gzip.compress((b"1" * 999 + b"\n") * 4000) * 2000)
    assert "expands to over" in refusal(
        "validate", tmp_path / "x.csv.gz", city_files / "data.csv.gz"
    )


@pytest.mark.slow
def test_long_ids_in_compressed_text(tmp_path):
    rows = gzip.compress(b"x" * 10**5 + ROW)
    (tmp_path / "long.csv.gz").write_bytes(gzip.compress(HEADER + ROW) + rows * 100_000)
    assert "line 3: uid is longer than the limit" in refused_prediction(tmp_path / "long.csv.gz")


@pytest.mark.parametrize("kind", [pa.string(), pa.large_string(), pa.string_view(), "category"])
def test_an_id_may_have_256_bytes_and_no_more(kind):
    def predicted(uid):
        points = loggers(1, days=1)
        ids = pa.array([uid] * len(points), None if kind == "category" else kind)
        table = pa.table(points).set_column(
            0, "uid", ids.dictionary_encode() if kind == "category" else ids
        )
        return nextstop.predict(table, model="user-mode", days=1)["uid"][0].as_py()

    assert predicted("ü" * 128) == "ü" * 128
    with pytest.raises(nextstop.InputError, match="row 1: uid is longer than the limit of 256"):
        predicted("ü" * 128 + "x")
