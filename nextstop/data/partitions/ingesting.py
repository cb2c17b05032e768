"""The first stage: read a table in splits, clean each chunk, and store it sorted by user."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa

from nextstop.data.grid import Grid
from nextstop.data.io.challenge import challenge_records, is_challenge
from nextstop.data.io.points import read_points
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import Timestamps
from nextstop.data.io.tables.source import NoRowsError, Source
from nextstop.data.partitions import blocks
from nextstop.data.partitions.blocks import Block, read_file, write_blocks
from nextstop.data.partitions.layers import Layers
from nextstop.data.partitions.loading import table_of_points, table_of_records
from nextstop.data.partitions.stages import Stages
from nextstop.data.preprocessing.cleaning import Dropped, RowFilter
from nextstop.errors import InputError

log = logging.getLogger("nextstop")

SPLIT_BYTES = 1 << 26


@dataclass
class _Outcome:
    """What reading one split gave."""

    blocks: list[Block] = field(default_factory=list)
    dropped: Dropped = field(default_factory=Dropped)
    date_orders: list[str] = field(default_factory=list)
    written_as: set[Any] = field(default_factory=set)
    messages: list[tuple[int, str]] = field(default_factory=list)
    error: InputError | None = None


class Chunk(NamedTuple):
    """Some rows of a table, sorted by user."""

    table: pa.Table
    time: Timestamps | None = None
    dropped: Dropped = Dropped()


type ChunkReader = Callable[[Source], Chunk]


def ingest(source: Source, grid: Grid, folder: Location, stages: Stages) -> Layers:
    """Store the source's rows in `folder`. `grid` has the cells and slots that are asked for."""
    has_points = not is_challenge(source)
    grid = grid if has_points else grid.model_copy(update={"timezone": None})
    reader: ChunkReader = _points if has_points else partial(_records, grid)
    found, dropped, written_as = store_chunks(source, reader, folder, stages)
    layers = Layers(str(source), folder, [found], grid, has_points, source.options, dropped)
    layers.check_clock(written_as, stages)
    return layers


def _points(source: Source) -> Chunk:
    cleaned = RowFilter(read_points(source), is_part=True)
    return Chunk(table_of_points(cleaned), cleaned.points.time, cleaned.dropped)


def _records(grid: Grid, source: Source) -> Chunk:
    return Chunk(table_of_records(challenge_records(source, grid)[0]))


def store_chunks(
    source: Source, reader: ChunkReader, folder: Location, stages: Stages
) -> tuple[list[Block], Dropped, Any]:
    """The blocks written, the rows dropped, and `Timestamps.written_as` of the whole table."""
    outcomes = _read_splits(source, reader, folder, stages)
    for level, message in dict.fromkeys(text for each in outcomes for text in each.messages):
        log.log(level, "%s", message)
    dropped, found = Dropped(), [block for each in outcomes for block in each.blocks]
    for outcome in outcomes:
        dropped.add(outcome.dropped)
    if not sum(block.rows for block in found):
        empty = NoRowsError(f"{source} has no rows of data.")
        raise dropped.nothing_left(str(source)) if dropped.count else empty
    if any(isinstance(block.first, str) for block in found):
        found = with_text_ids(found, folder, stages)
    written_as = set().union(*(each.written_as for each in outcomes))
    return found, dropped, written_as.pop() if len(written_as) == 1 else None


def _read_splits(
    source: Source, reader: ChunkReader, folder: Location, stages: Stages
) -> list[_Outcome]:
    """Splits are read apart, and read again if one turns out to need what another has shown."""
    options = source.options.model_copy(update={"check_rhythm": False})
    splits = source.splits(SPLIT_BYTES)
    whole_files = source.splits(SPLIT_BYTES, within_files=False)
    while True:
        for split in splits:
            split.options = options
        stage = partial(_read_split, reader, folder)
        outcomes = list(stages.map(stage, list(enumerate(splits)), f"Reading {source}"))
        error = next((each.error for each in outcomes if each.error), None)
        orders = Counter(order for each in outcomes for order in each.date_orders)
        if (error or len(orders) > 1) and orders and not options.date_order:
            options = options.model_copy(update={"date_order": orders.most_common(1)[0][0]})
        elif error and len(splits) > len(whole_files):
            # A cut may have fallen inside quotes. If not, this gives the fault its line number.
            splits = whole_files
        elif error:
            raise error
        else:
            return outcomes


def _read_split(reader: ChunkReader, folder: Location, numbered: tuple[int, Source]) -> _Outcome:
    number, split = numbered
    outcome = _Outcome()
    with _held_back(outcome.messages):
        for index, source in enumerate(split.chunks(blocks.PARTITION_ROWS)):
            try:
                table, time, dropped = reader(source)
            except NoRowsError:
                break
            except InputError as error:
                outcome.error = outcome.error or error
                if "--date-order" not in str(error):  # A later chunk may settle that.
                    break
                continue
            outcome.blocks += write_blocks(table, folder, f"run-{number}-{index}.arrow")
            outcome.dropped.add(dropped)
            if time:
                outcome.date_orders += filter(None, [time.date_order])
                outcome.written_as.add(time.written_as)
    return outcome


@contextmanager
def _held_back(messages: list[tuple[int, str]]) -> Iterator[None]:
    """Collect what is logged, so that the driver says it once for all splits."""

    def collect(record: logging.LogRecord) -> bool:
        messages.append((record.levelno, record.getMessage()))
        return False

    level = log.level
    log.setLevel(logging.INFO)
    log.addFilter(collect)
    try:
        yield
    finally:
        log.removeFilter(collect)
        log.setLevel(level)


def with_text_ids(
    found: Sequence[Block], folder: Location, stages: Stages, out: Location | None = None
) -> list[Block]:
    """The same rows, with any ids that are numbers written again as text, which sorts otherwise."""
    files = [list(group) for _, group in groupby(found, attrgetter("file"))]
    if all(isinstance(block.first, str) for block in found):
        return list(found)
    rewritten = stages.map(partial(_as_text, folder, out or folder), files, "Sorting ids as text")
    return [block for file in rewritten for block in file]


def _as_text(folder: Location, out: Location, file: list[Block]) -> list[Block]:
    if isinstance(file[0].first, str):
        return file
    table, name = read_file(folder / file[0].file), file[0].file
    table = table.set_column(0, "uid", table["uid"].cast(pa.string())).sort_by("uid")
    return write_blocks(table, out, f"text-{name}" if name.endswith(".arrow") else "rows/rows")
