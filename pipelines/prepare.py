"""Read data once, and store it in the form that every command reads fastest."""

from collections.abc import Sequence
from typing import Unpack

from nextstop.data.io.inputs import input_list
from nextstop.data.io.options import ReadKeywords, ReadOptions
from nextstop.data.io.prepared import PREPARED_FILE, Prepared, check_prepared_output, write_prepared
from nextstop.data.io.reading import city_names, read_records
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.tables import TableInput
from nextstop.errors import InputError
from nextstop.pipelines.artifacts.guard import Target, guard


def prepare(
    data: TableInput | Sequence[TableInput],
    out: PathLike,
    *,
    replace: bool = False,
    **reading: Unpack[ReadKeywords],
) -> list[str]:
    """Check and grid data once, into a folder that every function reads quickly.

    Parameters
    ----------
    data
        A path or a table, or a list of them for several cities.
    out
        The folder to write. Several cities get a folder each inside it.
    replace
        Whether prepared data that is there already may be replaced.
    **reading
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
    folders = [root] if len(inputs) == 1 else [root / name for name in city_names(inputs)]
    described = [Target.of_document(folder / PREPARED_FILE, Prepared) for folder in folders]
    guard(inputs, [*map(Target, folders), *described])
    for folder in folders:
        check_prepared_output(folder)
        if (folder / PREPARED_FILE).is_file() and not replace:
            raise InputError(
                f"{folder} holds prepared data. Use --replace to replace it. To add to it, put "
                "all the files in one folder, and prepare that with --replace."
            )
    for given, folder in zip(inputs, folders, strict=True):
        write_prepared(read_records(given, options), folder)
    return list(map(str, folders))
