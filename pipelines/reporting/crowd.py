"""The report of a crowd: a map that need show no single person."""

from dataclasses import replace

import numpy as np

from nextstop.arrays import Bools, Int64s
from nextstop.data.grid import Grid
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.points import Positions
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import Floats, Ids, Source, TableInput, Times, is_path
from nextstop.data.io.tables.times import EPOCH
from nextstop.data.preprocessing.time_zones import DAY_SECONDS
from nextstop.data.spatial.regions import grid_cells
from nextstop.data.trajectories import CellCounts
from nextstop.errors import InputError
from nextstop.pipelines.crowds.counts import KINDS, MIN_COUNT
from nextstop.pipelines.crowds.manifest import CrowdManifest, crowd_manifest_of
from nextstop.pipelines.reporting.labels import period_label
from nextstop.pipelines.reporting.maps import backdrop_of, city_map
from nextstop.reports.views import Report


def is_crowd(table: TableInput, options: ReadOptions) -> bool:
    if is_path(table) and not Location.of(table).is_file():
        return False
    source = Source(table, options)
    return {"kind", "people"} <= set(source.names) and not source.find("uid")


def with_crowd(report: Report, table: TableInput) -> Report:
    if not is_path(table):
        raise InputError("a crowd in memory lacks its grid. Write it with `out`, and report that.")
    file = Location.of(table)
    made = CrowdManifest.read(crowd_manifest_of(file))
    if made.output_sha256 != file.sha256():
        raise InputError(f"{file} has changed since `crowd` wrote it. Run that again.")
    grid, source = made.grid, Source(file)
    kinds, people = source.read(Ids("kind"), Floats("people", small=True))
    kind = np.array([KINDS.index(name) for name in kinds.values.to_pylist()])[kinds.codes]
    if not (kind == 0).any():
        raise InputError(f"{file} has no cell to draw: all are withheld. Lower --min-count.")
    time, (x, y) = _times(source, grid), _cells(source, grid, kind == 0)
    start = made.first_day * grid.slots_per_day + made.first_slot
    times = range(start, start + made.days * grid.slots_per_day)
    unplaced = {name: people[kind == KINDS.index(name)] for name in KINDS[1:]}
    visits = CellCounts.of(x, y)
    caption = (
        f"The people expected in each cell. Cells with fewer than {made.min_count:g} are "
        "withheld, elsewhere is the probability that the model puts in no cell, and stale users "
        f"have no record in the data's last {made.stale_days} days."
    )
    sightings = time[kind == 0], x, y, people[kind == 0]
    return replace(
        report,
        facts={
            "Crowd": f"{people[time == times.start].sum():,.0f} people",
            "Period": period_label(grid, made.first_day, times[-1] // grid.slots_per_day),
            "Model": made.model,
        },
        shows_individuals=made.min_count < MIN_COUNT,
        backdrop=backdrop_of(grid, visits, "a cell is listed at any time"),
        city=city_map(grid, visits, times, [sightings], caption, unplaced),
    )


def _times(source: Source, grid: Grid) -> Int64s:
    """Each row's slot, counted from the start of day 0."""
    if grid.first_date is None:
        day, slot = source.read(Floats("d"), Floats("t"))
        time = day * grid.slots_per_day + slot
    else:
        seconds = source.read(Times("datetime", ReadOptions()))[0].local
        time = (seconds / DAY_SECONDS - (grid.first_date - EPOCH).days) * grid.slots_per_day
    return np.asarray(time.round(), np.int64)


def _cells(source: Source, grid: Grid, placed: Bools) -> Int64s:
    """The x and y of the rows that have a place. Shape (2, n_placed)."""
    if not grid.is_on_map:
        return np.array(source.read(Floats("x"), Floats("y")))[:, placed].astype(np.int64)
    ((lat, lng),) = source.read(Positions.of(source))
    return np.array(grid_cells(grid, lat[placed], lng[placed]), np.int64)
