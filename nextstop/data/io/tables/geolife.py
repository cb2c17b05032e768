"""Geolife's folders: USER/Trajectory/*.plt, with times in UTC."""

import posixpath
from collections.abc import Iterator

import pyarrow as pa
from pyarrow import compute as pc

from nextstop.data.io.storage import Location
from nextstop.data.io.tables.delimited import DelimitedFile
from nextstop.data.io.tables.header import TextLayout
from nextstop.data.io.tables.parts import Part, Wanted

_LAYOUT = TextLayout(",", ["lat", "lng", "zero", "altitude", "days", "date", "time"], lines_above=6)
_TYPES = {"lat": pa.float64(), "lng": pa.float64(), "date": pa.string(), "time": pa.string()}


class GeolifeFile(Part):
    names = ["uid", "datetime", "lat", "lng"]

    def __init__(self, location: Location) -> None:
        self.file, self.label = DelimitedFile(location, "utf-8", _LAYOUT), str(location)
        folder = posixpath.dirname(location.path)
        if posixpath.basename(folder).lower() == "trajectory":
            folder = posixpath.dirname(folder)
        self.user = posixpath.basename(folder)

    def text_bytes(self) -> int:
        return self.file.text_bytes()

    def batches(self, wanted: Wanted) -> Iterator[pa.RecordBatch]:
        for batch in self.file.batches(_TYPES):
            lat, lng, date, time = batch.columns
            times = pc.binary_join_element_wise(date, " ", time, "Z", "")
            columns = [pa.repeat(self.user, batch.num_rows), times, lat, lng]
            yield pa.record_batch(columns, self.names).select(list(wanted))

    def where(self, row: int) -> str:
        return self.file.where(row)
