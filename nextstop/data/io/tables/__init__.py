"""Read users' tables, in any supported format, into typed arrays."""

from nextstop.data.io.tables.columns import BadValue, Column, Floats, Integers
from nextstop.data.io.tables.ids import Ids, Labels
from nextstop.data.io.tables.roles import ROLES
from nextstop.data.io.tables.source import Source, TableInput, is_path
from nextstop.data.io.tables.times import Times, Timestamps

__all__ = [
    "ROLES",
    "BadValue",
    "Column",
    "Floats",
    "Ids",
    "Integers",
    "Labels",
    "Source",
    "TableInput",
    "Times",
    "Timestamps",
    "is_path",
]
