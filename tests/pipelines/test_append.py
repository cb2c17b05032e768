"""`prepare --append`: any pieces of a feed give the forecast of the whole."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from partitioned import in_partitions
from people import loggers

import nextstop
from nextstop.data.io.documents import Document
from nextstop.data.io.output_columns import forecast_table
from nextstop.data.io.reading import read_records
from nextstop.data.partitions import blocks
from nextstop.data.synthetic.city import synthesize

V1 = Path(__file__).parents[1] / "released/v1"
ASKED = {"model": "routine:training_rows=0", "days": 2, "top": 2}
POINTS = loggers(4, 9, minutes=20).query("datetime.dt.hour > 5")
FEEDS = {
    "challenge": forecast_table(synthesize(8, 0, days=14)[0]).to_pandas(),
    "gps": POINTS,
    "stays": nextstop.stays(POINTS).to_pandas().drop(columns=["place", "role"]),
}


@pytest.mark.slow
@pytest.mark.parametrize("feed", FEEDS)
@settings(max_examples=12)
@given(
    seed=st.integers(0, 999),
    n_pieces=st.integers(2, 5),
    by=st.sampled_from(["row", "user", "time"]),
    overlap=st.sampled_from([0, 0.2]),
)
def test_any_pieces_give_the_forecast_of_the_whole(
    feed, seed, n_pieces, by, overlap, tmp_path_factory
):
    whole, random, folder = (
        FEEDS[feed],
        np.random.default_rng(seed),
        tmp_path_factory.mktemp("feed"),
    )
    order = {"row": random.random(len(whole)), "user": whole.uid, "time": whole.iloc[:, 1]}[by]
    piece = pd.Series(np.asarray(order)).rank(method="dense", pct=True).to_numpy() * n_pieces // 1
    with in_partitions(300):
        for index, number in enumerate(random.permutation(np.unique(piece))):
            rows = whole[(piece == number) | (random.random(len(whole)) < overlap)]
            nextstop.prepare(rows, folder, append=bool(index or seed % 2))
        from_partitions = nextstop.predict(folder, **ASKED)
    assert from_partitions == nextstop.predict(folder, **ASKED) == nextstop.predict(whole, **ASKED)


@pytest.mark.parametrize("feed", ["challenge", "gps"])
def test_an_append_reads_no_earlier_row_and_an_interrupted_one_changes_nothing(
    feed, tmp_path, monkeypatch
):
    whole, folder, read = FEEDS[feed], tmp_path / "feed", []
    nextstop.prepare(whole[::2], folder)
    before = nextstop.predict(folder, **ASKED)
    with monkeypatch.context() as patch:
        patch.setattr(Document, "write", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            nextstop.prepare(whole[1::4], folder, append=True)
    assert nextstop.predict(folder, **ASKED) == before
    with monkeypatch.context() as patch:
        plain = blocks.read_file
        patch.setattr(
            blocks, "read_file", lambda file, *more: read.append(file.name) or plain(file, *more)
        )
        nextstop.prepare([whole[1::4], whole[3::4]], folder, append=True)
    assert {name.partition("-")[0] for name in read} == {"run"}
    assert nextstop.predict(folder, **ASKED) == nextstop.predict(whole, **ASKED)
    nextstop.prepare(folder, tmp_path / "compact")
    assert nextstop.predict(tmp_path / "compact", **ASKED) == nextstop.predict(whole, **ASKED)


def test_a_later_row_replaces_a_masked_or_wrong_one(tmp_path):
    rows = pd.DataFrame(
        {"uid": 1, "d": [1, 1, 2], "t": [0, 1, 0], "x": [5, 6, 999], "y": [5, 6, 999]}
    )
    nextstop.prepare(rows, tmp_path)
    nextstop.prepare(rows[1:].assign(x=7, y=8), tmp_path, append=True)
    assert forecast_table(read_records(tmp_path))["x"].to_pylist() == [5, 7, 7]


def test_a_stay_that_was_exported_before_it_ended_counts_once(tmp_path):
    stays = FEEDS["stays"]
    nextstop.prepare(stays[:3].assign(end=stays.start + pd.Timedelta(hours=1)), tmp_path)
    nextstop.prepare(stays, tmp_path, append=True)
    assert nextstop.stays(tmp_path) == nextstop.stays(stays)


def test_ids_become_text_when_a_word_joins_them(tmp_path):
    rows = FEEDS["challenge"]
    pieces = [rows.assign(uid=rows.uid * 5), rows[:50].assign(uid="ann"), rows[:50].assign(uid=100)]
    for piece in pieces:
        nextstop.prepare(piece, tmp_path, append=True)
    whole = pd.concat(pieces).astype({"uid": str})
    assert forecast_table(read_records(tmp_path)) == forecast_table(read_records(whole))


def test_another_kind_of_data_or_other_cells_are_refused(tmp_path):
    nextstop.prepare(POINTS, tmp_path)
    with pytest.raises(nextstop.InputError, match="should have times and positions"):
        nextstop.prepare(FEEDS["challenge"], tmp_path, append=True)
    with pytest.raises(nextstop.InputError, match="--cell-meters cannot change it"):
        nextstop.prepare(POINTS, tmp_path, append=True, cell_meters=250)


def test_folders_of_version_1_take_more_rows(tmp_path):
    for name in ("city", "gps"):
        shutil.copytree(V1 / "prepared" / name, folder := tmp_path / name)
        before = forecast_table(read_records(folder)).to_pandas()
        uid = 999 if name == "city" else "999"
        added = before[before.uid == before.uid[0]].assign(uid=uid)
        nextstop.prepare(added, folder, append=True)
        expected = pd.concat([before, added], ignore_index=True)
        pd.testing.assert_frame_equal(forecast_table(read_records(folder)).to_pandas(), expected)
