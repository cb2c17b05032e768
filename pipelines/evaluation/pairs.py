"""Predictions and truth as pairs of partitions, which hold the same users on the same grid."""

from dataclasses import dataclass, replace
from typing import Any

from nextstop.data.grid import Grid
from nextstop.data.io.challenge import is_challenge
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.prepared import Prepared, is_prepared
from nextstop.data.io.reading import options_for, other_kind, our_output, read_pair, recorded
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import Source, TableInput, is_path
from nextstop.data.partitions.blocks import UserRange, user_ranges
from nextstop.data.partitions.ingesting import with_text_ids
from nextstop.data.partitions.layers import Layers
from nextstop.data.partitions.loading import InMemory, Merged, Partition, points_in
from nextstop.data.partitions.stages import Stages
from nextstop.data.preprocessing.gridding import fitted_grid, records_on
from nextstop.data.trajectories import Records
from nextstop.pipelines.runtime.execution import ROW_BYTES, Execution

type Pair = tuple[Any, Any]
"""Two partitions, each of which loads `Records`."""


def read_pairs(
    predictions: TableInput,
    truth: TableInput,
    options: ReadOptions,
    grid: Grid | None,
    execution: Execution,
) -> list[Pair]:
    """Like `read_pair`, which gives the one pair of tables that are small, or not in reach."""
    known = options_for(options, grid)
    if is_path(predictions) and is_path(truth) and not (grid and grid.crs):
        actual = _opened(truth, known)
        like = grid or (actual.grid if isinstance(actual, Layers) else None)
        predicted = _opened(predictions, options_for(known, like), may_be_ours=True)
        sizes = [_size(side) for side in (predicted, actual)]
        places = map(Location.of, (predictions, truth))
        is_large = all(sizes) and execution.is_large(sum(sizes))
        if predicted and actual and is_large and execution.reaches(list(places), sum(sizes)):
            true_rows = _as_layers(actual, like, None, execution)
            rows = _as_layers(predicted, true_rows.grid, true_rows.has_points, execution)
            return _pairs(rows, true_rows, execution)
    predicted_records, true_records = read_pair(predictions, truth, options, grid)
    return [(InMemory(predicted_records), InMemory(true_records))]


def _opened(given: Any, options: ReadOptions, may_be_ours: bool = False) -> Source | Layers | None:
    if not is_prepared(folder := Location.of(given)):
        return (may_be_ours and our_output(given, options)) or Source(given, options)
    described = Prepared.of(folder)
    return described.layers_in(folder) if described.layers and not may_be_ours else None


def _size(side: Source | Layers | None) -> int:
    if isinstance(side, Layers):
        return ROW_BYTES * sum(block.rows for layer in side.layers for block in layer)
    return (side and side.text_bytes()) or 0


def _as_layers(
    side: Source | Layers, like: Grid | None, has_points: bool | None, execution: Execution
) -> Layers:
    if isinstance(side, Layers):
        return replace(side, grid=like or side.grid) if side.has_points else side
    if has_points == is_challenge(side):
        raise other_kind(side, has_points)
    layers = execution.layers(side, like)
    layers.dropped.log(layers.label)
    return layers


def _pairs(predicted: Layers, actual: Layers, execution: Execution) -> list[Pair]:
    sides, stages = [predicted, actual], execution.stages
    if len({type(side.layers[0][0].first) for side in sides}) > 1:
        sides = [_with_text_ids(side, execution.folder(), stages) for side in sides]
    bounds = user_ranges(actual.folder, [layer for side in sides for layer in side.layers])
    ranges = [[side.between(each.low, each.high) for each in bounds] for side in sides]
    if not actual.has_points:
        columns: Any = (
            [Merged(r, actual.grid, s.label) for r in own]
            for s, own in zip(sides, ranges, strict=True)
        )
        return list(zip(*columns, strict=True))
    days, extents = zip(*(side.extents(stages) for side in sides), strict=True)
    grid = fitted_grid([*extents[0], *extents[1]], actual.grid, actual.label)
    columns = (
        [_Recorded(users, grid, kept, side.label) for users in own]
        for side, own, kept in zip(sides, ranges, days, strict=True)
    )
    return list(zip(*columns, strict=True))


def _with_text_ids(side: Layers, folder: Location, stages: Stages) -> Layers:
    if isinstance(side.layers[0][0].first, str):
        return side
    layers = [with_text_ids(layer, side.folder, stages, folder) for layer in side.layers]
    return replace(side, folder=folder, layers=layers)


@dataclass(frozen=True, eq=False)
class _Recorded(Partition):
    """The slots in which some users have GPS points."""

    users: UserRange
    grid: Grid
    days: range
    label: str

    def load(self) -> Records:
        return recorded(records_on(points_in(self.users, self.label, self.days), self.grid)[0])
