"""Finished shards, kept beside the output until it is whole, so that a rerun can skip them."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import filelock
import pyarrow as pa

from nextstop.data.storage import Location
from nextstop.errors import InputError

SUFFIX = ".arrow"


@dataclass(frozen=True)
class Scratch:
    """A folder in which everything is filed under a hash of all that it depends on."""

    root: Location
    used: list[Location]

    def folder(self, *depends_on: object) -> Location:
        key = hashlib.sha256(json.dumps(depends_on, default=repr).encode()).hexdigest()[:24]
        self.used.append(self.root / key)
        return self.used[-1]


@contextmanager
def scratch_for(output: Location) -> Iterator[Scratch]:
    """Scratch space for `output`. It stays if the block fails after storing something."""
    scratch = Scratch(output.sibling(f".{output.name}.unfinished"), [])
    if not output.is_local:
        # An object store has no locks, so another run's folders are not ours to remove.
        yield scratch
        for folder in scratch.used:
            folder.delete()
        return
    with ExitStack() as stack:
        lock = Path(scratch.root.path, "lock")
        lock.parent.mkdir(parents=True, exist_ok=True)
        try:
            stack.enter_context(filelock.FileLock(lock, blocking=False))
        except filelock.Timeout:
            raise InputError(f"another run is writing {output}. Wait, or change --out.") from None
        try:
            yield scratch
        except BaseException:
            if all(file.name == lock.name for file in scratch.root.files(recursive=True)):
                scratch.root.delete()
            raise
        scratch.root.delete()


@dataclass(frozen=True)
class ShardStore:
    """The results of one city's shards: a table, and counts of notable cases."""

    folder: Location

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

    def tables(self, count: int, tally: Counter[str]) -> Iterator[pa.Table]:
        """The first `count` tables, one at a time. Their counts are added to `tally`."""
        for number in range(count):
            with self._file(number).open() as file:
                table = pa.ipc.open_file(file).read_all()
            tally.update(json.loads(table.schema.metadata[b"tally"]))
            yield table.replace_schema_metadata()

    def _file(self, number: int) -> Location:
        return self.folder / f"{number:06d}{SUFFIX}"
