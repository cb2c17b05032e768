"""Finished shards, kept beside the output until it is whole, so that a rerun can skip them."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pyarrow as pa

from nextstop.data.io.storage import Location
from nextstop.errors import InputError
from nextstop.pipelines.artifacts.locking import sole_writer
from nextstop.pipelines.runtime.cluster import in_job

SUFFIX = ".arrow"


@dataclass(frozen=True)
class Scratch:
    """A folder in which everything is filed under a hash of all that it depends on."""

    root: Location

    def folder(self, *depends_on: object) -> Location:
        key = hashlib.sha256(json.dumps(depends_on, default=repr).encode()).hexdigest()[:24]
        return self.root / key


@contextmanager
def scratch_for(output: Location) -> Iterator[Scratch]:
    """The sole right to write `output`, and scratch space for it.

    The space stays if the block fails after storing something.
    """
    if in_job() and output.is_local and not output.shown.startswith(("/", "~")):
        raise InputError(
            f"{output} is in the job's working directory, which does not outlast the job. "
            "Write to s3://, gs:// or an absolute path on a shared mount."
        )
    root = _scratch_root(output)
    with sole_writer(output):
        output.delete_partials()
        try:
            yield Scratch(root)
        except BaseException:
            if root.is_local and not root.files(recursive=True):
                root.delete()
            raise
        root.delete()


def is_unfinished(output: Location) -> bool:
    return _scratch_root(output).is_folder()


def _scratch_root(output: Location) -> Location:
    return output.sibling(f".{output.name}.unfinished")


@dataclass(frozen=True)
class ShardStore:
    """The results of one city's shards: a table, and counts of notable cases."""

    folder: Location
    count: int

    def finished(self) -> set[int]:
        names = (file.name for file in self.folder.files())
        return {int(name.removesuffix(SUFFIX)) for name in names if name.endswith(SUFFIX)}

    def keep(self, number: int, result: tuple[pa.Table, Counter[str]]) -> None:
        table, tally = result
        schema = table.schema.with_metadata({"tally": json.dumps(tally)})
        options = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
        with (
            self._file(number).replace() as file,
            pa.ipc.new_file(file, schema, options=options) as writer,
        ):
            writer.write_table(table)

    def tables(self, numbers: range, tally: Counter[str]) -> Iterator[pa.Table]:
        """These shards' tables, one at a time. Their counts are added to `tally`."""
        for number in numbers:
            table = pa.ipc.open_file(self._file(number).read_bytes()).read_all()
            tally.update(json.loads(table.schema.metadata[b"tally"]))
            yield table.replace_schema_metadata()

    def _file(self, number: int) -> Location:
        return self.folder / f"{number:06d}{SUFFIX}"
