"""Sum a model's probabilities by cell and slot, and withhold the small sums."""

import logging
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from nextstop.actors.crowd import PERSON, CrowdQuery
from nextstop.arrays import Float64s, Int64s
from nextstop.data.grid import Grid
from nextstop.data.io.output_columns import place_columns, time_columns
from nextstop.data.partitions.tasks import PartitionedTask
from nextstop.data.spatial.regions import cell_centers, covering
from nextstop.data.tasks import Task
from nextstop.errors import InputError
from nextstop.models.forecaster import MAX_TOP_CELLS, Forecaster, Request
from nextstop.pipelines.crowds.people import Users
from nextstop.pipelines.runtime.execution import Execution
from nextstop.pipelines.tasks.answering import stored_answers

log = logging.getLogger("nextstop")

KINDS = ("cell", "withheld", "elsewhere", "stale")
MIN_COUNT = 5.0
MAX_SUMS = 1 << 29
"""Visited cells times slots. The driver keeps 8 bytes for each: 4 GiB."""

type Cell = tuple[int, int]


@dataclass
class Headcount:
    """The sums of a `CrowdQuery`'s results, by cell `(x, y)`."""

    people: dict[Cell, Int64s] = field(default_factory=dict)
    """The millionths of a person in every slot asked for."""
    visitors: Counter[Cell] = field(default_factory=Counter)

    def add(self, result: pa.Table) -> None:
        expected, seen = (result.filter(result[name].is_valid()) for name in ("people", "visitors"))
        rows = np.asarray(pc.list_flatten(expected["people"])).reshape(expected.num_rows, -1)
        for key, people in zip(expected["cell"].to_pylist(), rows, strict=True):
            if people.any():
                cell = divmod(key, 1 << 16)
                self.people[cell] = self.people.get(cell, 0) + people
        for key, count in zip(seen["cell"].to_pylist(), seen["visitors"].to_pylist(), strict=True):
            self.visitors[divmod(key, 1 << 16)] += count

    def listed_cells(self, min_count: float) -> list[Cell]:
        """The cells that reach `min_count` at some time, and in which as many have been seen.

        A model may send many people to a place that it knows from one person alone.
        """
        return sorted(
            cell
            for cell, people in self.people.items()
            if people.max() >= _threshold(min_count) and self.visitors[cell] >= int(min_count)
        )


def published_grid(grid: Grid, listed: list[Cell]) -> Grid:
    """A grid of the listed cells alone. That of the data ends where its remotest person is."""
    if not grid.is_on_map:
        return grid
    extent = (
        covering(*cell_centers(grid, *np.array(listed).T), grid.cell_meters) if listed else Grid()
    )
    kept = {"cell_meters", "slots_per_day", "first_date", "timezone"}
    return extent.model_copy(update=grid.model_dump(include=kept))


def _threshold(min_count: float) -> float:
    return max(min_count * PERSON, 1)


def check_size(task: Task) -> None:
    cells = len(task.cell_visits.counts)
    if cells * task.rows_per_user > MAX_SUMS:
        raise InputError(
            f"{cells:,} visited cells in {task.rows_per_user:,} slots are more than "
            f"{MAX_SUMS:,} sums. Use fewer --days, or larger --cell-meters or --slot-minutes."
        )


def count_people(
    model: Forecaster[Any, Any], task: PartitionedTask, people: Int64s, execution: Execution
) -> tuple[Headcount, Counter[str]]:
    """The sum over these users. Each shard is added, and then let go."""
    top = MAX_TOP_CELLS if model.has_probabilities else 0
    if not top:
        log.info("%s gives no probabilities: each user counts whole in one cell.", model.name)
    total, tally = Headcount(), Counter[str]()

    def add(_: int, result: tuple[pa.Table, Counter[str]]) -> None:
        total.add(result[0])
        tally.update(result[1])

    query = CrowdQuery(task, Request("accuracy", top), people)
    workers = execution.workers_for([model], [query])
    if scratch := execution.lock():
        store = stored_answers(model, query, workers, scratch)
        for table in store.tables(range(store.count), tally):
            total.add(table)
    else:
        workers.run(model, query, add)
    return total, tally


def crowd_tables(
    headcount: dict[Cell, Int64s], listed: list[Cell], task: Task, min_count: float, users: Users
) -> Iterator[pa.Table]:
    """A table for each 24 hours: by slot, its cells from west to east, then three remainders."""
    grid, cells = task.history.grid, sorted(headcount)
    places = place_columns(grid, *np.array(cells, np.int16).T)
    placed, brief, stale = (PERSON * n for n in (len(users.people), users.brief, users.stale))
    mass, may_list = np.zeros(len(KINDS)), np.array(list(map(set(listed).__contains__, cells)))
    for first in range(0, len(task.times), grid.slots_per_day):
        slots = slice(first, first + grid.slots_per_day)
        people = np.stack([headcount[cell][slots] for cell in cells], axis=1)
        shown = (people >= _threshold(min_count)) & may_list
        withheld, elsewhere = people.sum(axis=1, where=~shown), placed - people.sum(axis=1)
        rest = np.stack(
            [withheld + brief, elsewhere.clip(0), np.full_like(withheld, stale)], axis=1
        )
        slot, column = np.nonzero(np.hstack([shown, np.ones_like(rest, np.bool_)]))
        kind = (column - len(cells) + 1).clip(0)
        values, cell = np.hstack([people, rest])[slot, column], pa.array(column, mask=kind > 0)
        mass += np.bincount(kind, values)
        yield pa.table(
            {
                **time_columns(
                    grid,
                    *np.array(np.divmod(task.times[first] + slot, grid.slots_per_day), np.int16),
                ),
                "kind": pa.array(KINDS).take(kind),
                **{name: pa.array(place).take(cell) for name, place in places.items()},
                "people": values / PERSON,
            }
        )
    _announce(mass / mass.sum(), min_count)


def _announce(shares: Float64s, min_count: float) -> None:
    log.info(
        "Of the people, {:.1%} are in the cells listed, {:.1%} withheld, {:.1%} elsewhere "
        "and {:.1%} stale.".format(*shares)
    )
    if not shares[0]:
        log.warning(
            "No cell reaches %g people, so all are withheld. Use larger --cell-meters, or a lower "
            "--min-count if the result may show single people.",
            min_count,
        )
