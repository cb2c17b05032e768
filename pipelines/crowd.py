"""`crowd`: a model's probabilities, summed into the people expected in each cell and slot."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import date
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from nextstop import __version__
from nextstop.actors.crowd import PERSON, CrowdJob, Headcount
from nextstop.arrays import Float64s, Int64s
from nextstop.data.grid import Grid
from nextstop.data.io.documents import Document
from nextstop.data.io.options import ReadKeywords, ReadOptions
from nextstop.data.io.output_columns import place_columns, time_columns
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import TableInput
from nextstop.data.io.writing import check_output, write_tables
from nextstop.data.spatial.projection import cropped
from nextstop.data.tasks import Task
from nextstop.errors import InputError
from nextstop.models import registry
from nextstop.models.forecaster import Forecaster, Request
from nextstop.pipelines.artifacts.guard import Target, guard
from nextstop.pipelines.artifacts.outputs import Written, log_notes, table_target
from nextstop.pipelines.crowds.people import lasting_users, refuse_track_column
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.workers import split, workers_for
from nextstop.pipelines.tasks import questions
from nextstop.pipelines.tasks.model_loading import ModelChoice, choose_model, model_folder
from nextstop.pipelines.train import fit

log = logging.getLogger("nextstop")

KINDS = ("cell", "withheld", "elsewhere", "stale")
MIN_COUNT = 5.0
STALE_DAYS = 90
MAX_SUMS = 1 << 29
"""Visited cells times slots. The driver keeps 8 bytes for each: 4 GiB."""
MARGIN_CELLS = 32
CELLS_PER_ROW = 5
"""A row with this many likeliest cells is taken to weigh as much as a row of predictions."""


class CrowdManifest(Document):
    """The file beside a crowd that says how it was made. `report` needs it for the grid."""

    describes = "a crowd that `nextstop crowd` wrote"

    format_version: int = 1
    nextstop_version: str
    grid: Grid
    first_day: int
    days: int
    min_count: float
    stale_days: int
    model: str
    settings: dict[str, Any]
    seed: int
    output_sha256: str


def crowd_manifest_of(output: Location) -> Location:
    return output.sibling(f"{output.name}.crowd.json")


def crowd(
    data: TableInput,
    out: PathLike | None = None,
    *,
    days: int,
    start: int | str | date | None = None,
    min_count: float = MIN_COUNT,
    stale_days: int = STALE_DAYS,
    model: ModelChoice | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
    gpu: bool = False,
    **reading: Unpack[ReadKeywords],
) -> pa.Table | Written:
    """The people expected in each cell, in every slot of `days` days from `start`.

    Each slot has a row of the kind `cell` for each cell with at least `min_count` people, and
    three rows with no place: `withheld` for the other cells, `elsewhere` for the probability that
    the model puts in no cell, and `stale` for the users with no record in the last `stale_days`
    days, who are not forecast. A slot's rows add up to the users in `data`.

    Returns an Arrow table. With `out` the rows go to that file, and a `Written` is returned.
    """
    if not 0 <= min_count < np.inf:
        raise InputError(f"--min-count is {min_count:g}. Give 0 or more.")
    if stale_days < 1:
        raise InputError(f"--stale-days is {stale_days}. Give 1 or more.")
    compute, options = Compute(workers, address, gpu).checked(), ReadOptions.parse(reading)
    chosen, unfitted = choose_model(
        model, settings, seed, questions.DEFAULT_FORECASTER, registry.FORECASTERS
    )
    assert isinstance(chosen, Forecaster)
    if out is not None:
        output = Location.of(out)
        described = Target.of_document(crowd_manifest_of(output), CrowdManifest)
        guard([data, model_folder(model)], [table_target(output), described])
    refuse_track_column(data, options)
    task = questions.read_task(data, options, days, None if start is None else str(start))
    if out is not None:
        check_output(out, has_degrees=task.history.grid.crs is not None)
    task = replace(_with_margin(task), private=True)
    _check_size(task)
    recent = _recent_users(task, stale_days)
    with questions.naming(data):
        people = lasting_users(task.history, recent)
    if unfitted:
        fit(chosen, [task], compute)

    task = replace(task, users=people)
    headcount, tally = _count(chosen, task, compute)
    stale = task.history.n_users - len(recent)
    tally["ids seen for under a day, which may be tracks, withheld"] = len(recent) - len(people)
    tally[f"users with no record in the data's last {stale_days} days, counted as stale"] = stale
    listed = _listed_cells(headcount, task, min_count)
    tables = _tables(headcount, listed, task, min_count, stale)
    if out is None:
        log_notes(tally)
        return pa.concat_tables(tables)
    rows = write_tables(tables, output)
    CrowdManifest(
        nextstop_version=__version__,
        grid=_published_grid(task.history.grid, listed),
        first_day=task.days.start,
        days=days,
        min_count=min_count,
        stale_days=stale_days,
        model=chosen.name,
        settings=chosen.settings.model_dump(mode="json"),
        seed=chosen.seed,
        output_sha256=output.sha256(),
    ).write(crowd_manifest_of(output))
    return Written(str(output), task.history.n_users, rows, dict(+tally))


def _with_margin(task: Task) -> Task:
    """The task on a wider grid. Whoever lives furthest out must not limit where others may go."""
    history, grid = task.history, task.history.grid
    if grid.crs is None:
        return task
    wider = cropped(
        grid, (1 - MARGIN_CELLS,) * 2, (grid.width + MARGIN_CELLS, grid.height + MARGIN_CELLS)
    )
    x, y = history.x + MARGIN_CELLS, history.y + MARGIN_CELLS
    return replace(task, history=replace(history, grid=wider, x=x, y=y))


def _listed_cells(headcount: Headcount, task: Task, min_count: float) -> list[tuple[int, int]]:
    """The cells that reach `min_count` at some time, and in which as many people have been seen.

    A model may send many people to a place that it knows from one person alone.
    """
    visitors = np.zeros_like(task.cell_visits)
    for users in np.array_split(task.users, len(task.users) // 1000 + 1):
        cells = pa.array(task.history.take(users).user_cells()).unique().to_numpy() & 0xFFFFFFFF
        np.add.at(visitors.reshape(-1), cells, 1)
    return [
        cell
        for cell, people in headcount.items()
        if people.max() >= _threshold(min_count) and visitors[cell] >= int(min_count)
    ]


def _published_grid(grid: Grid, listed: list[tuple[int, int]]) -> Grid:
    """The box of the listed cells. That of the data has a corner where its remotest person is."""
    if grid.crs is None:
        return grid
    if not listed:
        return Grid(**grid.model_dump(exclude={"crs", "origin_meters", "width", "height"}))
    return cropped(grid, np.min(listed, axis=0).tolist(), np.max(listed, axis=0).tolist())


def _threshold(min_count: float) -> float:
    return max(min_count * PERSON, 1)


def _check_size(task: Task) -> None:
    cells = np.count_nonzero(task.cell_visits)
    if cells * task.rows_per_user > MAX_SUMS:
        raise InputError(
            f"{cells:,} visited cells in {task.rows_per_user:,} slots are more than "
            f"{MAX_SUMS:,} sums. Use fewer --days, or larger --cell-meters or --slot-minutes."
        )


def _recent_users(task: Task, days: int) -> Int64s:
    """The users with a record in the last `days` days of the history. There is at least one."""
    history = task.history
    seen = np.flatnonzero(history.counts)
    last_day = history.day[history.offsets[seen + 1] - 1].astype(np.int64)
    recent: Int64s = seen[last_day.max() - last_day < days]
    return recent


def _count(
    model: Forecaster[Any, Any], task: Task, compute: Compute
) -> tuple[Headcount, Counter[str]]:
    """The sum over the task's users. Each shard is added as it comes, and then let go."""
    top = questions.MAX_TOP_CELLS if model.has_probabilities else 0
    if not top:
        log.info("%s gives no probabilities: each user counts whole in one cell.", model.name)
    total, tally = Headcount(), Counter[str]()

    def add(_: int, result: tuple[Headcount, Counter[str]]) -> None:
        for cell, people in result[0].items():
            total[cell] = total.get(cell, 0) + people
        tally.update(result[1])

    rows = task.rows_per_user * max(top / CELLS_PER_ROW, 1)
    shards = split(task.users, model.seconds_per_user(task), rows)
    with workers_for(compute, questions.seconds_for(model, [task])) as workers:
        job = CrowdJob(model, model.prepare(task), Request("accuracy", top), compute.gpu)
        workers.map(job, shards, "Counting users", add)
    return total, tally


def _tables(
    headcount: Headcount, listed: list[tuple[int, int]], task: Task, min_count: float, stale: int
) -> Iterator[pa.Table]:
    """A table for each day: by slot, its cells from west to east, then the three remainders."""
    grid, cells = task.history.grid, sorted(headcount)
    places = place_columns(grid, *np.array(cells, np.int16).T)
    placed, stale = len(task.users) * PERSON, stale * PERSON
    brief = task.history.n_users * PERSON - placed - stale
    mass, may_list = np.zeros(len(KINDS)), np.array(list(map(set(listed).__contains__, cells)))
    for number, day in enumerate(task.days):
        slots = slice(number * grid.slots_per_day, (number + 1) * grid.slots_per_day)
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
                **time_columns(grid, np.full(len(slot), day, np.int16), slot.astype(np.int16)),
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
