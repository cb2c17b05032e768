import numpy as np
import pyarrow as pa
import pytest
from cities import rows_of
from pages import ZURICH

from nextstop.data.io.output_columns import forecast_table
from nextstop.data.io.own_output import read_own_output
from nextstop.data.io.storage import Location
from nextstop.data.io.writing import write_tables
from nextstop.data.trajectories import Trajectories


@pytest.mark.parametrize("extension", ["csv.gz", "tsv", "parquet", "geojson"])
@pytest.mark.parametrize("ids", [[2, 10, 11], ["10", "11", "2"], ["007", "<b>", "=1+1"]])
def test_what_was_written_comes_back_in_every_format(city, tmp_path, extension, ids):
    known = city[1].take(np.arange(3))
    rows = known.offsets, known.day, known.slot, known.x, known.y
    written = Trajectories(ZURICH, pa.array(ids), *rows)
    write_tables([forecast_table(written)], file := tmp_path / f"forecast.{extension}")
    found = read_own_output(Location.of(file), ZURICH)
    assert [(str(uid), *rest) for uid, *rest in rows_of(found)] == [
        (str(uid), *rest) for uid, *rest in rows_of(written)
    ]
