import gzip
import logging
import random
import subprocess

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from commands import PROGRAM
from hypothesis import given, settings
from hypothesis import strategies as st

from nextstop.data.io.options import ReadOptions
from nextstop.data.io.output_columns import forecast_table
from nextstop.data.io.reading import city_names, read_pair, read_records
from nextstop.errors import InputError

HEADER = "uid,d,t,x,y"
ROWS = [(2, 1, 0, 1, 200), (2, 1, 47, 5, 6), (2, 61, 3, 999, 999), (10, 0, 7, 12, 13)]
LINES = [",".join(map(str, row)) for row in ROWS]
CLEAN = "\n".join([HEADER, *LINES]) + "\n"


def rows_of(records):
    return [tuple(row.values()) for row in forecast_table(records).to_pylist()]


@pytest.fixture
def read(tmp_path):
    def read(text, name="city.csv", **options):
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return read_records(tmp_path / name, ReadOptions.parse(options))

    return read


def test_masked_rows_keep_their_time_and_lose_their_place(read):
    records = read(CLEAN)
    assert records.ids.to_pylist() == [2, 10]
    assert records.offsets.tolist() == [0, 3, 4]
    assert records.day.tolist() == [1, 1, 61, 0]
    assert records.masked.tolist() == [False, False, True, False]
    assert records.x.tolist() == [1, 5, 0, 12]


SAVED_AS = {
    "no header": "\n".join(LINES),
    "byte-order mark": "\ufeff" + CLEAN,
    "byte-order mark and no header": "\ufeff" + "\n".join(LINES),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",", " , "),
    "capitals": CLEAN.upper(),
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,,,\n,,\n"),
    "title": "City B, spring\n\n" + CLEAN,
    "padded title, CRLF": ("City B,,,,\n\n" + CLEAN).replace("\n", "\r\n"),
    "title and no header": "City B\n\n" + "\n".join(LINES),
    "separator after rows only": HEADER + "\n" + ",\n".join(LINES) + ",\n",
    "12.0": pd.DataFrame(ROWS, columns=HEADER.split(","), dtype=float).to_csv(index=False),
    "12,0": pd.DataFrame(ROWS, dtype=float).to_csv(index=False, header=False, sep=";", decimal=","),
    "savetxt": "\n".join(",".join(f"{value:.18e}" for value in row) for row in ROWS),
    "index": pd.DataFrame(ROWS, columns=HEADER.split(",")).to_csv(),
    "reversed": "\n".join(",".join(line.split(",")[::-1]) for line in [HEADER, *LINES]),
    "note over two lines": CLEAN.replace("\n", ',"a,\nb"\n').replace('"a,\nb"', "note", 1),
    "repeated rows": CLEAN + "\n".join(LINES),
}


@pytest.mark.parametrize("text", SAVED_AS.values(), ids=SAVED_AS)
def test_a_file_as_people_save_it_reads_like_the_clean_one(read, text):
    assert rows_of(read(text)) == ROWS


def test_every_container_gives_the_same_rows(read, tmp_path):
    frame = pd.DataFrame(ROWS, columns=HEADER.split(","))
    frame.to_parquet(tmp_path / "city.parquet")
    frame.to_parquet(tmp_path / "by_user", partition_cols=["uid"])
    parts = tmp_path / "parts"
    parts.mkdir()
    frame[:1].to_csv(parts / "b.csv.gz", index=False)
    frame[:0].to_csv(parts / "c.csv", index=False)
    frame[1:].iloc[:, ::-1].rename(columns=str.upper).to_parquet(parts / "a.parquet")
    (parts / "_SUCCESS").touch()
    tables = [frame, frame.astype(float), frame.set_index("uid"), pl.from_pandas(frame)]
    for source in [
        *tables,
        pa.table(frame),
        parts,
        tmp_path / "city.parquet",
        tmp_path / "by_user",
    ]:
        assert rows_of(read_records(source)) == ROWS
    assert rows_of(read(gzip.compress(CLEAN.encode()), "CITY.CSV.GZ")) == ROWS
    assert rows_of(read(CLEAN.encode("utf-16"), encoding="utf-16")) == ROWS


cells = st.tuples(st.integers(1, 200), st.integers(1, 200)) | st.just((999, 999))
slots = st.tuples(st.integers(-3, 20), st.integers(0, 74), st.integers(0, 47))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.dictionaries(slots, cells, min_size=1), st.integers())
def test_row_order_and_repeats_change_nothing(places, seed):
    expected = sorted((*slot, *cell) for slot, cell in places.items())
    shuffled = expected + expected[::3]
    random.Random(seed).shuffle(shuffled)
    assert rows_of(read_records(pd.DataFrame(shuffled, columns=HEADER.split(",")))) == expected


FAULTS = {
    "uid,d,t,x\n1,2,3,4\n": r"city.csv, line 1: no column for y\. .* Found: uid, d, t, x\.",
    "uid,t,x,y\n1,2,3,4\n": "line 1: no column for d",
    "uid,d,t,x,y,x\n1,2,3,4,5,6\n": "line 1: 2 columns are called x",
    "1,2,3,4\n": "no column for",
    CLEAN + "3,1,1,abc,4\n": "city.csv, line 6: x is 'abc', not a number",
    CLEAN + "\n \n3,1,1,4.5,4\n": "line 8: x is '4.5', not a whole number",
    CLEAN + "3,1,1,,4\n": "line 6: x is empty",
    CLEAN + ",1,1,3,4\n": "line 6: uid is missing",
    CLEAN + "NaN,1,1,3,4\n": "line 6: uid is missing",
    CLEAN + "1.23457E+14,1,1,3,4\n": "line 6: uid is '1.23457E.14': a spreadsheet has rounded",
    CLEAN + "3,1,1,201,4\n": r"line 6: x is 201, outside 1\.\.200\. .* --grid-size",
    CLEAN + "3,1,1,4,0\n": "line 6: y is 0, outside",
    CLEAN + "3,1,1,65541,4\n": "line 6: x is '65541', outside",
    CLEAN + "3,1,48,4,4\n": r"line 6: t is 48, outside 0\.\.47",
    CLEAN + "3,-1,1,4,4\n": "line 6: d is -1, outside",
    CLEAN + "3,30000,1,4,4\n": r"line 6: d is 30000, outside 0\.\.7304",
    CLEAN + "3,1,1,999,4\n": "line 6: x is 999 and y is 4",
    CLEAN + "2,1,47,5,7\n": r"line 6: user 2 is in cell 5,7 on day 1, slot 47, .* 5,6 \(.*line 3\)",
    CLEAN + "3,1,1\n": "line 6: 3 values, where the table has 5 columns",
    "1,2,x,4,5\n" + "\n".join(LINES): "line 1: t is 'x'",
    'uid,d,t,x,y,note\n1,1,1,1,1,"a\nb"\n1,1,2,0,1,c\n': "line 4: x is '0'",
    'uid,d,t,x,y,note\n1,1,1,1,1,"5 inch\n1,1,2,1,1,c\n': "line 2: a quote is left open",
    "7,1,1,1,1\n" + CLEAN: "line 1: numbers above the table",
    "7,1\n" + "\n".join(LINES): "line 1: numbers above the table",
    "": "city.csv is empty",
    "\n \n": "city.csv is empty",
    ",,,\n": "city.csv",
    HEADER: "city.csv has no rows",
    HEADER + "\n": "city.csv has no rows",
}


@pytest.mark.parametrize(("text", "message"), FAULTS.items(), ids=range(len(FAULTS)))
def test_a_fault_is_named_with_its_file_and_line(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.fixture(scope="module")
def long_lines():
    """Enough rows for several of the parser's blocks."""
    return [
        f"{row // 3600},{row // 48 % 75},{row % 48},{row % 200 + 1},7" for row in range(250_000)
    ]


def test_no_row_is_lost_or_repeated_when_a_long_file_turns_untidy(read, long_lines):
    lines = [*long_lines[:200_000], "", long_lines[200_000] + ".0", " ", *long_lines[200_001:]]
    records = read("\r\n".join(["Title", "", HEADER, *lines]))
    assert np.array_equal(records.x, np.arange(250_000) % 200 + 1)


@pytest.mark.parametrize("lines_in_note", [2, 400_000])
def test_a_note_of_many_lines_is_one_value_even_across_blocks(read, long_lines, lines_in_note):
    lines = [f"{line},-" for line in long_lines[:100_000]]
    lines[60_000] = lines[60_000][:-1] + '"' + "a\n" * lines_in_note + '"'
    records = read("\n".join([HEADER + ",note", *lines]))
    assert np.array_equal(records.x, np.arange(100_000) % 200 + 1)


@pytest.mark.parametrize("blank_at", [0, 100_000, 249_999])
def test_lines_are_counted_across_blocks_and_blank_rows(read, long_lines, blank_at):
    lines = [HEADER, *long_lines[:blank_at], "", "  ", *long_lines[blank_at:], "1,1,1,1,oops"]
    with pytest.raises(InputError, match=f"line {len(lines)}: y is 'oops'"):
        read("\n".join(lines))


@pytest.mark.parametrize("share", [0.001, 0.6, 0.99999])
def test_a_truncated_gzip_is_refused(read, long_lines, share):
    packed = gzip.compress("\n".join(long_lines).encode(), 1)
    with pytest.raises(InputError, match=r"city.csv.gz, line \d+ or later: the file is truncated"):
        read(packed[: int(len(packed) * share)], "city.csv.gz")


def test_a_corrupt_gzip_is_refused(read, long_lines):
    packed = gzip.compress("\n".join(long_lines).encode(), 1)
    for damaged in (packed[:-8] + bytes(8), packed[:10] + b"\xff" * 99, CLEAN.encode()):
        with pytest.raises(InputError, match="the file is truncated or cannot be read"):
            read(damaged, "city.csv.gz")


@pytest.mark.parametrize("rows_before", [0, 200])
def test_an_endless_line_is_refused(read, long_lines, rows_before):
    with pytest.raises(InputError, match=f"line {rows_before + 1}: longer than the limit of 1 MiB"):
        read("\n".join([*long_lines[:rows_before], "1," * 2_000_000]))


def test_files_that_are_not_tables_are_refused(read, tmp_path):
    for content, name, message in [
        (CLEAN.encode("utf-16"), "a.csv", "not utf-8 text.*--encoding"),
        (CLEAN.encode() + b"\xe9,1,1,1,1\n", "a.csv", "line 6: not utf-8 text"),
        (b"PK", "a.xlsx", ".xlsx is not read"),
        (b"PAR1", "a.parquet", "not a whole Parquet file"),
    ]:
        with pytest.raises(InputError, match=message):
            read(content, name)
    with pytest.raises(InputError, match="no such file"):
        read_records(tmp_path / "nowhere.csv")


def test_a_fault_in_a_folder_names_its_part(tmp_path):
    (tmp_path / "a.csv").write_text(CLEAN)
    (tmp_path / "b.csv").write_text(f"{HEADER}\n7,1,1,1,1\n7,1,2,1,-5\n")
    with pytest.raises(InputError, match=r"b\.csv, line 3: y is -5"):
        read_records(tmp_path)


def test_other_grids_and_names_are_options(read):
    options = {"columns": "uid=who,d=when,t=quarter", "grid_size": 300, "slot_minutes": 15}
    records = read("who,when,quarter,x,y\n1,0,95,300,1\n", **options)
    assert rows_of(records) == [(1, 0, 95, 300, 1)]
    assert (records.grid.width, records.grid.slots_per_day) == (300, 96)


def test_the_log_says_what_was_merged(read, caplog):
    with caplog.at_level(logging.INFO, "nextstop"):
        read(CLEAN + LINES[0])
    assert "4 records of 2 users on days 0..61, 1 of them masked; merged 1 repeated" in caplog.text


def test_a_pair_shares_one_type_of_id(tmp_path):
    (tmp_path / "truth.csv").write_text(CLEAN + "007,1,1,1,1\n")
    (tmp_path / "predicted.csv").write_text(CLEAN)
    predicted, truth = read_pair(tmp_path / "predicted.csv", tmp_path / "truth.csv")
    assert rows_of(predicted) == rows_of(truth)[1:]


def test_cities_are_named_after_their_files():
    assert city_names(["a/city.B.csv.gz", "b/c/", pa.table({})]) == ["city.B", "c", "city-3"]
    assert city_names(["a/data.csv.gz", "b/data.csv.gz"]) == ["a", "b"]
    assert city_names(["a/x.csv", "a/y.csv", "b/x.csv"]) == ["a-x", "a-y", "b-x"]
    with pytest.raises(InputError, match="2 inputs would be called a-x"):
        city_names(["a/x.csv", "a/x.parquet"])


@pytest.mark.parametrize("bad_row", ["1,1,2", "1,1,2,1,300"])
@pytest.mark.slow
def test_a_fault_early_in_a_large_gzip_ends_the_process_cleanly(tmp_path, bad_row):
    file = tmp_path / "city.csv.gz"
    rows = f"uid,d,t,x,y\n1,1,1,1,1\n{bad_row}\n".encode() + b"1,1,1,1,1\n" * 6_000_000
    file.write_bytes(gzip.compress(rows, 1))
    command = [*PROGRAM, "prepare", file, "--out", tmp_path / "out"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert ended.returncode == 2
    assert ended.stderr.startswith(f"nextstop: {file}, line 3: ")
    assert ended.stderr.count("\n") == 1
