"""The coordinates of point geometries: GeoArrow, WKB and WKT."""

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from nextstop.arrays import Float64s
from nextstop.data.io.tables.columns import is_true, matches, numbers, refuse, without_missing

_WKT = r"(?i)^(?:SRID=\d+;)?POINT *Z?M? *\( *(?P<x>[^ )]+) +(?P<y>[^ )]+)[^)]*\)$"
_NOT_A_POINT = "not a point."
_EWKB_SRID = 0x20000000


def coordinates(points: pa.Array, name: str) -> tuple[Float64s, Float64s]:
    """Return the x (east) and y (north) of each point, NaN where there is none."""
    if pa.types.is_binary(points.type):
        return _from_wkb(points, name)
    if pa.types.is_string(points.type):
        text = without_missing(points)
        points = pc.extract_regex(text, _WKT)
        unread = is_true(text.is_valid()) & is_true(points.is_null())
        refuse(unread & ~matches(text, "^POINT EMPTY$"), text, name, _NOT_A_POINT)
    elif not pa.types.is_struct(points.type) or points.type.names[:2] != ["x", "y"]:
        refuse(np.ones(len(points), np.bool_), points, name, _NOT_A_POINT)
    x, y = points.flatten()[:2]
    return numbers(x, name), numbers(y, name)


def _from_wkb(points: pa.Array, name: str) -> tuple[Float64s, Float64s]:
    """A point is a byte for byte order, four for its type, perhaps four for an SRID, x and y."""
    present = is_true(points.is_valid())
    longest = 1 + 4 + 4 + 16
    padded = pc.binary_join_element_wise(points.fill_null(b""), bytes(longest), b"")
    heads = pc.binary_slice(padded, 0, longest).buffers()[2]
    raw = np.frombuffer(heads, np.uint8, len(points) * longest).reshape(-1, longest)
    little = raw[:, 0] == 1

    def field(start: int, kind: str) -> np.ndarray:
        piece = np.ascontiguousarray(raw[:, start : start + int(kind[1])])
        return np.where(little, piece.view("<" + kind)[:, 0], piece.view(">" + kind)[:, 0])

    kind = field(1, "u4")
    refuse(present & ((kind & 0xFFFF) % 1000 != 1), points, name, _NOT_A_POINT)
    has_srid = (kind & _EWKB_SRID) > 0
    x, y = (
        np.where(present, np.where(has_srid, field(at + 4, "f8"), field(at, "f8")), np.nan)
        for at in (5, 13)
    )
    return x, y
