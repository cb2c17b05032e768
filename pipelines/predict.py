"""`predict`: read cities, fit a model, answer shard by shard, and write the result whole."""

import logging
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any, Unpack, cast

import pyarrow as pa

from nextstop import __version__
from nextstop.actors.forecasting import AnyForecaster, ForecastQuery
from nextstop.data.io.inputs import input_list
from nextstop.data.io.options import ReadKeywords, ReadOptions
from nextstop.data.io.reading import city_names
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import TableInput, is_path
from nextstop.data.io.writing import check_output
from nextstop.data.partitions.tasks import TrainingData
from nextstop.errors import InputError
from nextstop.models.forecaster import MAX_TOP_CELLS, Objective, Request
from nextstop.pipelines.artifacts.guard import guard
from nextstop.pipelines.artifacts.manifest import (
    Input,
    Manifest,
    forecast_targets,
    manifest_of,
    model_folder_of,
)
from nextstop.pipelines.artifacts.outputs import Written
from nextstop.pipelines.artifacts.parts import is_parts_output, output_sha256
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.execution import Execution
from nextstop.pipelines.tasks import FORECASTING
from nextstop.pipelines.tasks.answering import answer
from nextstop.pipelines.tasks.forecasting import choose_objective
from nextstop.pipelines.tasks.model_loading import ModelChoice, choose_model, model_folder
from nextstop.pipelines.tasks.reading import read_task

log = logging.getLogger("nextstop")

TRADE_OFFS = {
    "geobleu": "whole days that score well; it gives up some exact-cell accuracy",
    "accuracy": "the likeliest place in each slot",
    "distance": "the least expected distance; it gives up some exact-cell accuracy",
}


def predict(
    data: TableInput | Sequence[TableInput],
    out: PathLike | None = None,
    *,
    model: ModelChoice | None = None,
    settings: Mapping[str, Any] | None = None,
    days: int | None = None,
    start: int | str | date | None = None,
    objective: Objective | None = None,
    top: int = 0,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
    gpu: bool = False,
    **reading: Unpack[ReadKeywords],
) -> pa.Table | list[Written]:
    """Fill the masked rows of `data`, or forecast every slot of the next days.

    Parameters
    ----------
    data
        A path, or a pandas, Polars or Arrow table. A list of them is several cities.
    out
        The file to write, or for several cities their folder. For one city, a path that ends in /
        is a folder of Parquet parts. An interrupted run goes on where it stopped.
    model
        A name (by default "routine"), a name with settings such as "similarity:neighbours=4", a
        folder that `train` wrote, or a model. One that is not fitted is fitted on `data` first.
    settings
        The settings of a model that is given by name.
    days
        Forecast every slot of this many days, for every user. None fills the masked rows.
    start
        The first of those days, as a day's number, a date or its ISO text. Later records are
        hidden. By default the forecast follows the data.
    objective
        "geobleu", "accuracy" or "distance": what a model with several ways to answer aims at.
    top
        Also give each slot's this many likeliest cells, with probabilities. 50 at most.
    seed
        Of all randomness.
    workers
        How many Ray workers to use. 0 stays in this process, and None decides by the job's size.
    address
        The `host:port` of an existing Ray cluster.
    gpu
        Whether each worker of a network has a GPU.
    **reading
        How to read the tables: `timezone`, `times_in`, `columns`, `cell_meters`, `slot_minutes`,
        `date_order`, `coordinates`, `area`, `grid_size` and `encoding`. See docs/data.md.

    Returns
    -------
    pyarrow.Table or list of Written
        The predictions by user and time; or with `out`, what was written for each city.

    Raises
    ------
    InputError
        For a mistake in the data or the arguments. The message names the place and the remedy.
    NextstopError
        For any other failure with a known cause, such as a full disk.
    """
    inputs, options = input_list(data), ReadOptions.parse(reading)
    compute = Compute(workers, address, gpu).checked()
    chosen = choose_model(FORECASTING, model, settings, seed, gpu)
    request = _request(chosen, days is None, objective, top)
    files = _outputs(inputs, out, model)
    was_fitted = chosen.is_fitted
    sources: dict[ForecastQuery, TableInput] = {}
    outputs: dict[ForecastQuery, Location | None] = {}

    def describe(fitted: AnyForecaster, query: ForecastQuery, written: Written) -> None:
        output = cast(Location, outputs[query])
        if has_weights := fitted.has_learned:
            fitted.save(model_folder_of(output))
        Manifest(
            nextstop_version=__version__,
            input=Input.of(sources[query], query.digest),
            reading=options,
            grid=query.task.sample.history.grid,
            days=days,
            start=None if start is None else str(start),
            request=request,
            model=fitted.name,
            settings=fitted.settings.model_dump(mode="json"),
            seed=fitted.seed,
            has_weights=has_weights,
            output_sha256=output_sha256(output),
            notes=written.notes,
            stale_users=query.task.stale_ids.to_pylist(),
            was_fitted_earlier=was_fitted and has_weights,
            training_sketch=fitted.training_sketch if was_fitted else None,
        ).write(manifest_of(output))

    with Execution(compute, None if out is None else Location.of(out)) as execution:
        whole = chosen.needs_whole_city
        tasks = [read_task(given, options, days, start, execution, whole) for given in inputs]
        queries = [ForecastQuery(task, request) for task in tasks]
        sources.update(zip(queries, inputs, strict=True))
        outputs.update(zip(queries, files, strict=True))
        for task, file in zip(tasks, files, strict=True):
            if file and not is_parts_output(file):
                check_output(file, has_degrees=task.sample.history.grid.is_on_map)
        return answer(chosen, TrainingData(tasks), outputs, execution, describe)


def _request(
    model: AnyForecaster, times_known: bool, objective: Objective | None, top: int
) -> Request:
    request = Request(choose_objective(objective, times_known), top)
    if not 0 <= top <= MAX_TOP_CELLS:
        raise InputError(f"--top is {top}, outside 1..{MAX_TOP_CELLS}.")
    if top and not model.has_probabilities:
        raise InputError(f"{model.name} gives no probabilities. Use --model routine.")
    if model.has_objectives:
        aim = TRADE_OFFS[request.objective]
        log.info("Model %s, objective %s: %s.", model.name, request.objective, aim)
    elif objective:
        raise InputError(f"{model.name} has one way to answer. Leave out --objective.")
    return request


def _outputs(
    inputs: list[TableInput], out: PathLike | None, model: ModelChoice | None
) -> Sequence[Location | None]:
    """A file for each input, checked before any work is done."""
    if out is None:
        if len(inputs) > 1:
            raise InputError("several cities give a file each. Name their folder in `out`.")
        return [None]
    outputs = [Location.of(out)]
    if len(inputs) > 1:
        if outputs[0].is_file():
            raise InputError(f"{out} is a file, and several inputs need a folder for --out.")
        outputs = [outputs[0] / f"{name}.csv.gz" for name in city_names(inputs)]
    targets = [each for output in outputs for each in forecast_targets(output, len(inputs) == 1)]
    # The model that is kept beside a forecast may make it again, and is then saved unchanged.
    saved = model_folder(model)
    is_kept = is_path(saved) and any(
        Location.of(saved).is_same(model_folder_of(o)) for o in outputs
    )
    guard([*inputs, None if is_kept else saved], targets)
    return outputs
