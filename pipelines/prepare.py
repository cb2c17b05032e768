"""Read data once, and store it in the form that every command reads fastest."""

from collections.abc import Sequence

from nextstop.data.options import DEFAULT_OPTIONS, ReadOptions
from nextstop.data.prepared import check_prepared_output, write_prepared
from nextstop.data.reading import city_names, read_records
from nextstop.data.storage import Location, PathLike
from nextstop.data.tables import Given


def prepare(
    inputs: Sequence[Given], out: PathLike | Location, options: ReadOptions = DEFAULT_OPTIONS
) -> list[Location]:
    """The folders written: `out` for one input, and one inside it for each of several cities."""
    root = Location.of(out)
    folders = [root] if len(inputs) == 1 else [root / name for name in city_names(inputs)]
    for folder in folders:
        check_prepared_output(folder)
    for given, folder in zip(inputs, folders, strict=True):
        write_prepared(read_records(given, options), folder)
    return folders
