"""The one check of where a command writes, made before it does any work.

No output may replace an input, or lie where a later run would read it as one. A file that the user
names may replace any other. A file whose name nextstop chooses replaces only its own earlier one.
"""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatch

from nextstop.data.io.documents import Document, ForeignFileError
from nextstop.data.io.prepared import PREPARED_FILE, ROWS
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import is_path
from nextstop.data.io.tables.parts import format_of
from nextstop.data.io.writing import check_writable
from nextstop.errors import InputError
from nextstop.models.base import MODEL_FILE
from nextstop.pipelines.artifacts.parts import is_part, is_parts_output

_STORED_FOLDERS = {
    PREPARED_FILE: ("shard-*.parquet",),
    MODEL_FILE: ("????????????-*", "metrics.csv"),
    "search.json": ("trials.csv", "best.yaml"),
}
"""Folders that are read through a description, and the other files that belong to each."""


@dataclass(frozen=True)
class Target:
    """A file or folder that a command will write."""

    location: Location
    is_ours: Callable[[Location], bool] | None = None
    """Whether nextstop wrote the file that is there now. None if the user named the place."""

    @classmethod
    def of_document(cls, location: Location, kind: type[Document]) -> Target:
        return cls(location, lambda file: holds(file, kind))


def holds(file: Location, kind: type[Document]) -> bool:
    """Whether `file` is a document of this kind. One from a later release is an error."""
    with suppress(ForeignFileError):
        return bool(kind.read(file))
    return False


def guard(inputs: Iterable[object], targets: Iterable[Target]) -> None:
    """Raise `InputError` unless every target is safe to write. Inputs in memory are passed over."""
    sources = [Location.of(given) for given in inputs if is_path(given)]
    written: list[Location] = []
    for target in targets:
        output = target.location
        check_writable(output.sibling(""))
        if any(map(output.is_same, sources + written)):
            raise InputError(f"{output} is named twice, and would be overwritten. Choose another.")
        if is_parts_output(output) and any(
            source.is_inside(output) for source in sources if is_part(source)
        ):
            raise InputError(
                f"{output} holds an input, which would be replaced. Choose another --out."
            )
        for source in filter(Location.is_folder, sources):
            _check_beside(output, source)
        if target.is_ours and output.is_file() and not target.is_ours(output):
            raise InputError(
                f"{output} would be overwritten, and nextstop did not write it. "
                "Move it, or choose another --out."
            )
        written.append(output)


def _check_beside(output: Location, folder: Location) -> None:
    """Refuse an output that is one of an input folder's files, or would become one."""
    for description, others in _STORED_FOLDERS.items():
        if (folder / description).is_file():
            belongs = any(fnmatch(output.name, name) for name in (description, *others))
            is_rows = description == PREPARED_FILE and output.is_inside((folder / ROWS).sibling(""))
            if is_rows or (belongs and output.sibling("").is_same(folder)):
                raise InputError(f"{output} is part of the input {folder}. Choose another --out.")
            return
    if output.is_inside(folder) and format_of(output)[0] not in ("html", "htm"):
        raise InputError(
            f"{output} is inside the input {folder}, whose files are all read as data. "
            "Choose an --out outside it."
        )
    if output.is_file() and any(map(output.is_same, folder.files(recursive=True))):
        raise InputError(f"{output} is linked from the input {folder}. Choose another --out.")
