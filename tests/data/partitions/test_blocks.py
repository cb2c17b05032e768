"""Rows come back by user, whatever the files that they were spread over."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nextstop.arrays import offsets_of
from nextstop.data.io.storage import Location
from nextstop.data.partitions import blocks
from nextstop.errors import InputError

ROWS = st.lists(st.integers(0, 99), max_size=9)


def table_of(users):
    ids = sorted(users)
    values = np.array([value for uid in ids for value in users[uid]], np.int16)
    offsets = offsets_of(np.array([len(users[uid]) for uid in ids]))
    return blocks.user_table(pa.array(ids), offsets, {"value": values})


@pytest.mark.parametrize("ids", [st.integers(-50, 50), st.text("aZ0é😀", min_size=1, max_size=3)])
@pytest.mark.parametrize("name", ["run-{}.arrow", "rows"])
@given(data=st.data(), size=st.integers(1, 200))
def test_ranges_hold_every_row_once_in_order(ids, name, data, size, tmp_path_factory):
    layers = data.draw(st.lists(st.dictionaries(ids, ROWS, min_size=1), min_size=1, max_size=4))
    folder, expected, found = Location.of(tmp_path_factory.mktemp("rows")), defaultdict(list), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(blocks, "PARTITION_ROWS", size)
        stored = [
            blocks.write_blocks(table_of(users), folder, name.format(n))
            for n, users in enumerate(layers)
        ]
        for users in blocks.user_ranges(folder, stored):
            rows = users.read()
            values = np.split(rows.columns["value"], rows.offsets[1:-1])
            found += zip(rows.ids.to_pylist(), map(list, values), strict=True)
    for uid, values in (pair for users in layers for pair in users.items()):
        expected[uid] += values
    assert found == sorted(expected.items())


def test_a_changed_block_is_noticed_without_reading_the_whole_file(tmp_path):
    values = np.random.default_rng(0).integers(0, 30_000, 5000).tolist()
    (block,) = blocks.write_blocks(table_of({1: values}), Location.of(tmp_path), "rows")
    content = bytearray((tmp_path / block.file).read_bytes())
    content[len(content) // 2] ^= 1
    (tmp_path / block.file).write_bytes(content)
    with pytest.raises(InputError, match="has changed since it was written"):
        blocks.user_ranges(Location.of(tmp_path), [[block]])[0].read()
