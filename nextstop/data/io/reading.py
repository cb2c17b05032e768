"""A city's records, from any source that users have."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import PurePosixPath

import pyarrow as pa
from pyarrow import compute as pc

from nextstop.data.grid import Grid
from nextstop.data.io.challenge import is_challenge, read_challenge
from nextstop.data.io.options import DEFAULT_OPTIONS, MINUTES_PER_DAY, ReadOptions
from nextstop.data.io.points import Points, points_of, read_points
from nextstop.data.io.prepared import is_prepared, read_prepared
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import Source, TableInput, is_path
from nextstop.data.io.tables.columns import counted, listed
from nextstop.data.preprocessing.gridding import put_on_grid
from nextstop.data.trajectories import Evidence, Presence, Records
from nextstop.errors import InputError

log = logging.getLogger("nextstop")

_EXTENSIONS = r"(?i)(?<=.)(\.(csv|tsv|txt|(geo)?parquet|pq|(geo)?json|plt|gz|bz2|zst))+$"
_OUR_HEADER = r"uid,(d,t|datetime),(x,y|lat,lng)\b"


def read_records(
    source: TableInput, options: ReadOptions = DEFAULT_OPTIONS, grid: Grid | None = None
) -> Records:
    """The records of a challenge table, of GPS points or of prepared data.

    With `grid`, they are put on its cells and days, and GPS points off it are dropped. What was
    kept, merged and dropped is logged.
    """
    options = options_for(options, grid)
    found = _read(source, options, grid)
    if isinstance(found, Records):
        # Prepared data of version 1 has its own cells, and no inferred slots.
        is_current = options.version_1 or not found.grid.crs
        if found.grid == grid or (grid is None and is_current):
            return found
        if grid is None:
            kept = found.grid.model_copy(update={"crs": None})
            return put_on_grid([points_of(found, str(source))], options, kept, widen=True)[0]
        found = _as_points(found, source, grid)
    return put_on_grid([found], options, grid)[0]


def records_in(source: Source) -> Records:
    """`read_records` of a table that is open already."""
    if is_challenge(source):
        return read_challenge(source, source.options.grid())
    return put_on_grid([read_points(source)], source.options)[0]


def read_pair(
    predictions: TableInput,
    truth: TableInput,
    options: ReadOptions = DEFAULT_OPTIONS,
    grid: Grid | None = None,
) -> tuple[Records, Records]:
    """Predictions and truth on one grid that holds both, with ids of one type.

    `grid` gives the cells and slots that the predictions were made on. `options` describe the
    truth, and the predictions too unless those have the columns that we write.
    """
    options = options_for(options, grid)
    actual = _read(truth, options, grid)
    if isinstance(actual, Records):
        grid = grid or actual.grid
        options = options_for(options, grid)
    predicted = _read(predictions, options, grid, may_be_ours=True)
    if (
        isinstance(predicted, Records)
        and isinstance(actual, Records)
        and predicted.grid == actual.grid
    ):
        pair = [predicted, actual]
    else:
        tables = [
            found if isinstance(found, Points) else _as_points(found, given, grid)
            for found, given in ((predicted, predictions), (actual, truth))
        ]
        pair = put_on_grid(tables, options, grid, widen=True)
    pair = list(map(recorded, pair))
    if pair[0].ids.type != pair[1].ids.type:
        pair = [_with_text_ids(records) for records in pair]
    return pair[0], pair[1]


def recorded(records: Records) -> Records:
    """Only the rows that a table has itself, without those inferred from its silences."""
    return records.up_to(Evidence.RECORDED) if isinstance(records, Presence) else records


def city_names(inputs: Sequence[TableInput]) -> list[str]:
    """A name for each input's results: its file's, its folder's if those clash, or its number."""
    paths = [
        PurePosixPath(Location.of(given).path if is_path(given) else f"city-{number}")
        for number, given in enumerate(inputs, 1)
    ]
    files = [re.sub(_EXTENSIONS, "", path.name) for path in paths]
    folders = [path.parent.name or path.name for path in paths]
    for names in (files, folders, list(map("{}-{}".format, folders, files, strict=False))):
        name, count = Counter(map(str.casefold, names)).most_common(1)[0]
        if count == 1:
            return names
    raise InputError(
        f"{count} inputs would be called {name}, and each city's results go under its name. "
        "Rename one, or if they are parts of one city, give the folder that holds them."
    )


def _read(
    given: TableInput, options: ReadOptions, grid: Grid | None, may_be_ours: bool = False
) -> Records | Points:
    if is_path(given) and is_prepared(folder := Location.of(given)):
        records = read_prepared(folder)
        if grid is None:
            check_prepared_options(folder, records.grid, options)
        rows, users = counted(records.n_rows, "prepared record"), counted(records.n_users, "user")
        log.info("%s: %s of %s.", folder, rows, users)
        return records
    source = (may_be_ours and our_output(given, options)) or Source(given, options)
    challenge = is_challenge(source)
    if grid and challenge != (grid.first_date is None):
        raise other_kind(source, challenge)
    return read_challenge(source, grid or options.grid()) if challenge else read_points(source)


def our_output(given: TableInput, options: ReadOptions) -> Source | None:
    """The source, free of options meant for another file, if it has the columns that we write."""
    with suppress(InputError):
        source = Source(given, options.plain())
        if re.match(_OUR_HEADER, ",".join(source.names)):
            return source
    return None


def options_for(options: ReadOptions, grid: Grid | None) -> ReadOptions:
    """The options, with what the grid already says of the data."""
    if grid is None:
        return options
    if options.timezone and grid.timezone not in (None, options.timezone):
        raise InputError(
            f"--timezone is {options.timezone}, and the data that this goes with was read in "
            f"{grid.timezone}. Leave it out."
        )
    known = {"timezone": options.timezone or grid.timezone}
    if grid.first_date and not grid.is_on_map:
        known["coordinates"] = "cells"
    return options.model_copy(update=known)


def check_prepared_options(folder: Location, grid: Grid, options: ReadOptions) -> None:
    """Refuse options that would have prepared the data otherwise."""
    prepared_with = {
        "cell_meters": grid.cell_meters,
        "slot_minutes": MINUTES_PER_DAY // grid.slots_per_day,
        "timezone": grid.timezone or options.timezone,
        "area": None,
        "times_in": None,
    }
    for name, asked in options.model_dump(exclude_defaults=True).items():
        if prepared_with.get(name, asked) != asked:
            raise InputError(
                f"{folder} is prepared already, so --{name.replace('_', '-')} cannot change it. "
                "Leave that out, or prepare the original data again."
            )


def _as_points(records: Records, given: TableInput, grid: Grid | None) -> Points:
    """Records that must move to another grid, as points."""
    if records.grid.first_date is None or (grid and grid.first_date is None):
        raise InputError(
            f"{given if is_path(given) else 'the table'} is on "
            "another grid than the data that it goes with. Read both in the same way."
        )
    return points_of(recorded(records), str(given))


def other_kind(source: Source, challenge: bool) -> InputError:
    kinds = ["numbered days and cells (uid,d,t,x,y)", "times and positions"]
    own, other = kinds if challenge else kinds[::-1]
    return InputError(
        f"{source} should have {other}, like the data that it goes with, and not {own}. "
        f"Its columns: {listed(source.names)}."
    )


def _with_text_ids(records: Records) -> Records:
    ids = records.ids.cast(pa.string())
    return replace(records, ids=ids).take(pc.sort_indices(ids).to_numpy().astype("int64"))
