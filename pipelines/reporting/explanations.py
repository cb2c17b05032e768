"""A forecast's model and task again, and its reasons in positions and local times."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from nextstop.data.io.output_columns import place_columns, time_columns
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import TableInput, is_path
from nextstop.data.partitions.stages import IN_PROCESS
from nextstop.data.partitions.tasks import PartitionedTask
from nextstop.data.tasks import Task
from nextstop.data.trajectories import Trajectories
from nextstop.errors import InputError
from nextstop.models import registry
from nextstop.models.base import Explanation
from nextstop.models.countries import Countries, pools_of
from nextstop.models.forecaster import Forecaster, Request
from nextstop.pipelines.artifacts.manifest import Manifest, model_folder_of
from nextstop.pipelines.artifacts.parts import output_sha256
from nextstop.pipelines.runtime.execution import Execution
from nextstop.pipelines.tasks.reading import read_task


def reopen(
    manifest: Manifest, output: Location, data: TableInput | None, execution: Execution
) -> tuple[Forecaster[Any, Any], PartitionedTask]:
    """The fitted model and the task behind `output`. `data` is the input, if it has moved."""
    if output_sha256(output) != manifest.output_sha256:
        raise InputError(f"{output} has changed since it was predicted. Predict it again.")
    if data is None and (data := manifest.input.path) is None:
        raise InputError(f"{output} was predicted from a table in memory. Pass it as `data`.")
    if is_path(data) and not (Location.of(data).is_file() or Location.of(data).is_folder()):
        raise InputError(f"{output} was predicted from {data}, which is gone. Use --data PATH.")
    if manifest.has_weights:
        model = registry.load(model_folder_of(output))
    else:
        model = registry.create(manifest.model, manifest.settings, manifest.seed)
    assert isinstance(model, Forecaster)
    options = manifest.reading.as_of(manifest.format_version)
    task = read_task(
        data, options, manifest.days, manifest.start, execution, model.needs_whole_city
    )
    if task.digest != manifest.input.sha256:
        raise InputError(
            f"the data is not what {output} was predicted from. "
            "Give the original with --data PATH, or predict again."
        )
    return model, task


def explainer(
    model: Forecaster[Any, Any], task: PartitionedTask, request: Request
) -> Callable[[Task, int], Explanation]:
    """A function that gives the reasons for a user of any part of `task`, in the user's terms."""
    pools = pools_of(model, task, IN_PROCESS)

    def explain(part: Task, user: int) -> Explanation:
        reasons = Countries.of(part, pools).explain(model, user, request)
        history = part.history.take(np.array([user]))
        tables = {title: _in_user_terms(table, history) for title, table in reasons.tables.items()}
        return replace(reasons, tables=tables)

    return explain


def _in_user_terms(table: pa.Table, history: Trajectories) -> pa.Table:
    """`d` and `t` become local times, and cells such as `answer x`, `answer y` degrees."""
    left = dict(zip(table.column_names, table.columns, strict=True))
    columns: dict[str, Any] = {}
    grid = history.grid
    while left:
        values = left.pop(name := next(iter(left)))
        is_cell = re.fullmatch(r"(.* )?x", name) and pa.types.is_integer(values.type)
        if name == "d" and "t" in left:
            columns |= time_columns(grid, values, left.pop("t"))
        elif is_cell and f"{name[:-1]}y" in left:
            place = place_columns(grid, values, left.pop(f"{name[:-1]}y"), history)
            columns |= {name[:-1] + axis: column for axis, column in place.items()}
        else:
            columns[name] = values
    return pa.table(columns)
