"""Which ids a crowd may take for people. Five ids of one person must not pass for five people."""

from typing import NamedTuple

import numpy as np

from nextstop.arrays import Int64s
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.prepared import is_prepared
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import Source, TableInput, is_path
from nextstop.data.io.tables.roles import TRACK_NAMES, folded
from nextstop.data.partitions.stages import Stages
from nextstop.data.partitions.tasks import PartitionedTask
from nextstop.data.tasks import Task
from nextstop.errors import InputError

MIN_JUDGED_IDS = 5
"""Fewer ids than this are too few to tell people from tracks."""
_REMEDY = "A crowd needs one id for each person: name that column with --columns uid=NAME."


def refuse_track_column(given: TableInput, options: ReadOptions) -> None:
    """Refuse a table whose ids are named as those of tracks, unless the user chose that column."""
    if is_path(given) and is_prepared(Location.of(given)):
        return
    source = Source(given, options)
    name = source.find("uid")
    if name and not source.chosen("uid") and folded(name) in map(folded, TRACK_NAMES):
        raise InputError(f"{source}: {name} numbers tracks, and a person may have many. {_REMEDY}")


class Users(NamedTuple):
    people: Int64s
    """Those who are counted, ascending."""
    brief: int
    """How many more were seen lately, but for too short a time to pass for people."""
    stale: int


def users_of(task: PartitionedTask, stale_days: int, stages: Stages) -> Users:
    """Stale users have no record in the last `stale_days` days of the history."""
    first, last = np.hstack(list(task.map(_spans, stages, "Telling people from tracks")))
    day = task.sample.history.grid.slots_per_day
    recent = np.flatnonzero((last >= 0) & (last.max() // day - last // day < stale_days))
    people = _lasting(recent, first[recent], last[recent], day)
    return Users(people, len(recent) - len(people), task.n_users - len(recent))


def _spans(task: Task) -> Int64s:
    """The slots of each user's first and last record, or -1. Shape (2, n_users)."""
    history, has_rows = task.history, task.history.counts > 0
    rows = np.array([history.offsets[:-1], history.offsets[1:] - 1])[:, has_rows]
    spans = np.full((2, history.n_users), -1)
    spans[:, has_rows] = (
        history.day[rows] * np.int64(history.grid.slots_per_day) + history.slot[rows]
    )
    return spans


def _lasting(users: Int64s, first: Int64s, last: Int64s, day: int) -> Int64s:
    """Those of `users` whose ids last as a person's does: a day or more, where the data allows.

    Raises `InputError` if the ids follow one another, as those of tracks or rotating ids do.
    """
    if len(users) < MIN_JUDGED_IDS:
        return users
    lasting = (last - first >= day) | (last.max() - first.min() < 2 * day)
    if not lasting.any():
        raise InputError(f"no id is seen for as long as a day, so they are not people. {_REMEDY}")
    first, last = np.sort(first[lasting]), np.sort(last[lasting])
    at_once = int((np.arange(1, len(first) + 1) - np.searchsorted(last, first)).max())
    if len(first) >= max(2 * at_once, MIN_JUDGED_IDS):
        raise InputError(
            f"at most {at_once:,} of the {len(first):,} ids are in use at one time, so they seem "
            f"to be tracks, or to change. {_REMEDY} If people come and go, use fewer --stale-days."
        )
    return np.compress(lasting, users)
