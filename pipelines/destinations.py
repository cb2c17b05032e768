"""`destinations`: rank where unfinished trips will end, shard by shard."""

from collections.abc import Mapping
from typing import Any, Unpack

import pyarrow as pa

from nextstop.actors.destinations import DestinationQuery, PrefixQuery, RecoveryQuery
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import TableInput
from nextstop.data.trips.options import TripKeywords, TripOptions
from nextstop.data.trips.reading import read_prefixes
from nextstop.errors import InputError
from nextstop.pipelines.artifacts.guard import guard
from nextstop.pipelines.artifacts.outputs import Written, table_target
from nextstop.pipelines.evaluation.overlap import overlap_warning
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.execution import Execution
from nextstop.pipelines.tasks import DESTINATIONS
from nextstop.pipelines.tasks.answering import answer
from nextstop.pipelines.tasks.destinations import read_history
from nextstop.pipelines.tasks.model_loading import ModelChoice, choose_model, model_folder

MAX_TOP = 100


def destinations(
    prefixes: TableInput,
    history: TableInput,
    out: PathLike | None = None,
    *,
    model: ModelChoice | None = None,
    settings: Mapping[str, Any] | None = None,
    top: int = 10,
    recovered: PathLike | None = None,
    seed: int = 0,
    workers: int | None = None,
    address: str | None = None,
    gpu: bool = False,
    **reading: Unpack[TripKeywords],
) -> pa.Table | list[Written]:
    """Rank the places where unfinished trips may end.

    Parameters
    ----------
    prefixes
        The points so far of the unfinished trips: a path or a table.
    history
        Earlier trips, whole.
    out
        The file to write. An interrupted run goes on where it stopped.
    model, settings
        As for `predict`, by default "route". One that is not fitted is fitted on `history` first.
    top
        How many places to rank for each trip, 100 at most.
    recovered
        A file for the points that "mtsa-sc" puts into the prefixes' gaps.
    seed, workers, address, gpu, **reading
        As for `predict`.
        Trips also take `places`, `place_features`, `context`, `gap_minutes`, `stay_minutes` and
        `stay_meters`. See docs/destinations.md.

    Returns
    -------
    pyarrow.Table or list of Written
        `uid,trip,rank,place,lat,lng,probability`; or with `out`, what was written to each file.

    Raises
    ------
    InputError, NextstopError
        As for `predict`.
    """
    options, compute = TripOptions.parse(reading), Compute(workers, address, gpu).checked()
    chosen = choose_model(DESTINATIONS, model, settings, seed, gpu)
    if not 1 <= top <= MAX_TOP:
        raise InputError(f"--top is {top}, outside 1..{MAX_TOP}.")
    if recovered is not None:
        chosen.check_recovery()
    ranks, gaps = (None if path is None else Location.of(path) for path in (out, recovered))
    inputs = prefixes, history, *options.tables, model_folder(model)
    guard(inputs, [table_target(file, parts=True) for file in (ranks, gaps) if file])
    with Execution(compute, ranks or gaps) as execution:
        trips = read_history(
            [history], options, chosen.layout if chosen.is_fitted else None, execution
        )
        asked = read_prefixes(prefixes, trips.sample, options)
        if chosen.training_sketch:
            overlap_warning(chosen.name, chosen.training_sketch, DESTINATIONS.example_keys(asked))
        outputs: dict[PrefixQuery[pa.Table], Location | None] = {
            DestinationQuery(trips, asked, top): ranks
        }
        if gaps:
            outputs[RecoveryQuery(trips, asked)] = gaps
        return answer(chosen, trips.sample, outputs, execution)
