"""Tables as people have them, read into typed arrays."""

from nextstop.data.tables.columns import BadValue, Column, Floats, Wholes
from nextstop.data.tables.ids import Ids, Labels
from nextstop.data.tables.roles import ROLES
from nextstop.data.tables.source import Given, Source, is_path
from nextstop.data.tables.times import Moments, Times

__all__ = [
    "ROLES",
    "BadValue",
    "Column",
    "Floats",
    "Given",
    "Ids",
    "Labels",
    "Moments",
    "Source",
    "Times",
    "Wholes",
    "is_path",
]
