"""Read data once, and store it in the form that every command reads fastest."""

from collections.abc import Sequence
from typing import Unpack

from nextstop.data.io.challenge import is_challenge
from nextstop.data.io.inputs import input_list
from nextstop.data.io.options import ReadKeywords, ReadOptions
from nextstop.data.io.prepared import (
    PREPARED_FILE,
    Prepared,
    append_prepared,
    check_prepared_output,
    is_prepared,
    stored_layers,
    write_prepared,
)
from nextstop.data.io.reading import check_prepared_options, city_names, options_for, other_kind
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import Source, TableInput, is_path
from nextstop.data.partitions.layers import Layers
from nextstop.errors import InputError
from nextstop.pipelines.artifacts.guard import Target, guard
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.execution import ROW_BYTES, Execution

_OF_ONE_FILE = {"area": None, "times_in": None}
"""Options that may differ from one appended file to the next."""


def prepare(
    data: TableInput | Sequence[TableInput],
    out: PathLike,
    *,
    append: bool = False,
    replace: bool = False,
    workers: int | None = None,
    address: str | None = None,
    **reading: Unpack[ReadKeywords],
) -> list[str]:
    """Check and grid data once, into a folder that every function reads quickly.

    Parameters
    ----------
    data
        A path or a table, or a list of them for several cities.
    out
        The folder to write. Several cities get a folder each inside it.
    append
        Add every input to the one city in `out`, which is made if it is not there. Rows may overlap
        earlier ones, come late, or be of new users.
    replace
        Whether prepared data that is there already may be replaced.
    workers, address, **reading
        As for `predict`.

    Returns
    -------
    list of str
        The folders written.

    Raises
    ------
    InputError
        For a mistake in the data or the arguments, or if a folder holds something else.
    """
    inputs, options, root = input_list(data), ReadOptions.parse(reading), Location.of(out)
    if append and replace:
        raise InputError("--append keeps the prepared data, and --replace does not. Give one.")
    compute = Compute(workers, address).checked()
    folders = [root] if append or len(inputs) == 1 else [root / name for name in city_names(inputs)]
    described = [Target.of_document(folder / PREPARED_FILE, Prepared) for folder in folders]
    guard(inputs, [*map(Target, folders), *described])
    for folder in folders:
        check_prepared_output(folder)
        if (folder / PREPARED_FILE).is_file() and not (append or replace):
            raise InputError(
                f"{folder} holds prepared data. Use --append to add to it, or --replace."
            )
    with Execution(compute, root) as execution:
        execution.lock()
        if not append:
            for given, folder in zip(inputs, folders, strict=True):
                write_prepared(_layers(given, options, None, execution), folder, execution.stages)
            return list(map(str, folders))
        earlier = Prepared.of(root) if (root / PREPARED_FILE).is_file() else None
        if earlier:
            check_prepared_options(root, earlier.grid, options.model_copy(update=_OF_ONE_FILE))
        added: list[Layers] = []
        for given in inputs:
            like = earlier.layers_in(root) if earlier else next(iter(added), None)
            added.append(_layers(given, options, like, execution))
        append_prepared(added, earlier, root, execution.stages)
    return [str(root)]


def _layers(
    given: TableInput, options: ReadOptions, like: Layers | None, execution: Execution
) -> Layers:
    """An input's rows, sorted by user. They must be of the same kind as those that they join."""
    if is_path(given) and is_prepared(folder := Location.of(given)):
        described = Prepared.of(folder)
        check_prepared_options(folder, described.grid, options)
        if like and _kind(like) != _kind(described.layers_in(folder)):
            raise InputError(f"{folder} was prepared otherwise than the data that it would join.")
        execution.reaches([folder], described.rows * ROW_BYTES)
        return stored_layers(described, folder, execution.folder(), execution.stages)
    grid = like.grid if like else None
    source = Source(given, options_for(options, grid))
    if like and like.has_points == is_challenge(source):
        raise other_kind(source, like.has_points)
    size = source.text_bytes() or 0
    execution.reaches([Location.of(given)] if is_path(given) and size else [], size)
    return execution.layers(source, grid)


def _kind(layers: Layers) -> object:
    cells = layers.grid.model_dump(include={"cell_meters", "slots_per_day", "timezone"})
    return layers.has_points, layers.options.coordinates == "cells", cells
