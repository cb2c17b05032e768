"""The places that trips pass through: named ones, such as stations, or cells of a grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nextstop.arrays import Float32s, Float64s, Int32s, read_only
from nextstop.data.spatial.tessellation import cell_centres, cell_names, cells_of


@dataclass(frozen=True, eq=False)
class Features:
    """Named numbers for each point or place. NaN is a missing value."""

    names: tuple[str, ...]
    values: Float32s
    """Shape (n_rows, n_names)."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", read_only(self.values, np.float32))

    @classmethod
    def none(cls, n_rows: int) -> Features:
        return cls((), np.empty((n_rows, 0), np.float32))

    def select(self, names: Sequence[str]) -> Float32s:
        """Select these columns in this order, with NaN for an absent one. Shape (n_rows, n)."""
        chosen = np.full((len(self.values), len(names)), np.nan, np.float32)
        for position, name in enumerate(names):
            if name in self.names:
                chosen[:, position] = self.values[:, self.names.index(name)]
        return chosen


@dataclass(frozen=True, eq=False)
class Places:
    """Each file numbers its own places. Between files, and in a model, a place is its id."""

    ids: pa.Array
    """Text: a station's name as the file has it, or `column_row` for a cell."""
    lat: Float64s
    lng: Float64s
    features: Features
    are_cells: bool

    def __post_init__(self) -> None:
        for name in ("lat", "lng"):
            object.__setattr__(self, name, read_only(getattr(self, name), np.float64))

    def __len__(self) -> int:
        return len(self.ids)

    @classmethod
    def of_cells(cls, lat: Float64s, lng: Float64s, cell_meters: float) -> tuple[Places, Int32s]:
        """The cells that hold these points, and each point's number among them."""
        column, row = cells_of(lat, lng, cell_meters)
        encoded = pa.array((row << 32) + column).dictionary_encode()
        place = encoded.indices.to_numpy()
        example = np.zeros(len(encoded.dictionary), np.int64)
        example[place] = np.arange(len(place))
        column, row = column[example], row[example]
        centres = cell_centres(column, row, cell_meters)
        return cls(cell_names(column, row), *centres, Features.none(len(row)), True), place


def find_ids(wanted: pa.Array, among: pa.Array) -> Int32s:
    """Where each wanted id is in `among`, or -1. Ids are compared as text: 12 is "12"."""
    found = pc.index_in(wanted.cast(pa.string()), value_set=among.cast(pa.string()))
    positions: Int32s = found.fill_null(-1).to_numpy()
    return positions
