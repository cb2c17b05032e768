"""`crowd`: a model's probabilities, summed into the people expected in each cell and slot."""

from collections.abc import Mapping
from datetime import date
from typing import Any, Unpack

import numpy as np
import pyarrow as pa

from nextstop import __version__
from nextstop.data.io.inputs import naming
from nextstop.data.io.options import ReadKeywords, ReadOptions
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import TableInput
from nextstop.data.io.writing import check_output, write_tables
from nextstop.data.partitions.tasks import TrainingData
from nextstop.errors import InputError
from nextstop.pipelines.artifacts.guard import Target, guard
from nextstop.pipelines.artifacts.outputs import Written, log_notes, table_target
from nextstop.pipelines.crowds import counts
from nextstop.pipelines.crowds.manifest import CrowdManifest, crowd_manifest_of
from nextstop.pipelines.crowds.people import refuse_track_column, users_of
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.execution import Execution
from nextstop.pipelines.tasks import FORECASTING
from nextstop.pipelines.tasks.model_loading import ModelChoice, choose_model, model_folder
from nextstop.pipelines.tasks.reading import read_task
from nextstop.pipelines.training.fitting import fit_once

STALE_DAYS = 90


def crowd(
    data: TableInput,
    out: PathLike | None = None,
    *,
    days: int,
    start: int | str | date | None = None,
    min_count: float = counts.MIN_COUNT,
    stale_days: int = STALE_DAYS,
    model: ModelChoice | None = None,
    settings: Mapping[str, Any] | None = None,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
    gpu: bool = False,
    **reading: Unpack[ReadKeywords],
) -> pa.Table | Written:
    """Forecast how many people will be in each cell and slot.

    Parameters
    ----------
    data
        A city's records: a path or a table. Each id must be one person.
    out
        The file to write. An interrupted run goes on where it stopped.
    days, start, model, settings
        As for `predict`.
    min_count
        Withhold the cells with fewer people than this.
    stale_days
        Place only the users with a record in this many last days of the data.
    seed, workers, address, gpu, **reading
        As for `predict`.

    Returns
    -------
    pyarrow.Table or Written
        Each slot has a row of the kind `cell` for each listed cell, and three rows with no place:
        `withheld` for the other cells, `elsewhere` for the probability that the model puts in no
        cell, and `stale`. A slot's rows add up to the users in `data`. With `out`, a `Written`.

    Raises
    ------
    InputError, NextstopError
        As for `predict`, and if the ids are those of tracks.
    """
    if not 0 <= min_count < np.inf:
        raise InputError(f"--min-count is {min_count:g}. Give 0 or more.")
    if stale_days < 1:
        raise InputError(f"--stale-days is {stale_days}. Give 1 or more.")
    compute, options = Compute(workers, address, gpu).checked(), ReadOptions.parse(reading)
    chosen = choose_model(FORECASTING, model, settings, seed, gpu)
    if out is not None:
        output = Location.of(out)
        described = Target.of_document(crowd_manifest_of(output), CrowdManifest)
        guard([data, model_folder(model)], [table_target(output), described])
    refuse_track_column(data, options)
    with Execution(compute, None if out is None else output) as execution:
        whole = read_task(
            data, options, days, start, execution, chosen.needs_whole_city, private=True
        )
        task = whole.sample
        if out is not None:
            check_output(out, has_degrees=task.history.grid.is_on_map)
        counts.check_size(task)
        with naming(data):
            users = users_of(whole, stale_days, execution.stages)
        chosen = fit_once(chosen, TrainingData([whole]), compute, execution.lock(), [whole.digest])

        headcount, tally = counts.count_people(chosen, whole, users.people, execution)
        tally["ids seen for under a day, which may be tracks, withheld"] = users.brief
        tally[f"users with no record in the data's last {stale_days} days, counted as stale"] = (
            users.stale
        )
        listed = headcount.listed_cells(min_count)
        tables = counts.crowd_tables(headcount.people, listed, task, min_count, users)
        if out is None:
            log_notes(tally)
            return pa.concat_tables(tables)
        rows = write_tables(tables, output)
        CrowdManifest(
            nextstop_version=__version__,
            grid=counts.published_grid(task.history.grid, listed),
            first_day=task.days.start,
            first_slot=task.first_slot,
            days=days,
            min_count=min_count,
            stale_days=stale_days,
            model=chosen.name,
            settings=chosen.settings.model_dump(mode="json"),
            seed=chosen.seed,
            output_sha256=output.sha256(),
        ).write(crowd_manifest_of(output))
    return Written(str(output), whole.n_users, rows, dict(+tally))
