"""One command's means: its workers, its scratch space, and its inputs as partitions."""

import logging
import tempfile
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any

from nextstop.actors.query import Query
from nextstop.data.grid import Grid
from nextstop.data.io.options import ReadOptions
from nextstop.data.io.prepared import Prepared, is_prepared
from nextstop.data.io.reading import check_prepared_options, read_records, records_in
from nextstop.data.io.storage import Location
from nextstop.data.io.tables import Source, TableInput, is_path
from nextstop.data.partitions.ingesting import ingest
from nextstop.data.partitions.layers import Layers
from nextstop.data.partitions.loading import InMemory, Partition, in_memory
from nextstop.models.base import Model
from nextstop.pipelines.artifacts.resuming import Scratch, scratch_for
from nextstop.pipelines.runtime.cluster import Compute
from nextstop.pipelines.runtime.shared_paths import is_shared
from nextstop.pipelines.runtime.temporary import temporary_folder
from nextstop.pipelines.runtime.workers import Workers, ray_workers

log = logging.getLogger("nextstop")

LARGE_BYTES = 1 << 28
"""A table with this much text goes through partitions on disk, and a smaller one into memory."""
LARGE_BYTES_ON_RAY = 1 << 25
"""The same, for a job that is sure to have workers."""
ROW_BYTES = 16
BYTES_PER_SECOND = 3e7
"""Roughly what one core reads, partitions and summarises."""


class Execution(ExitStack):
    """Ray is started when the first step needs it, and the scratch space is made likewise.

    Both last until the block ends.
    """

    def __init__(self, compute: Compute, out: Location | None = None) -> None:
        super().__init__()
        self.compute, self.out = compute, out
        self.stages = Workers(0, compute.gpu)
        """Where the stages over partitions run: on workers, once these can reach them all."""
        self._on_ray: Workers | None = None
        self._scratch: Scratch | None = None
        self._n_folders = 0

    def lock(self) -> Scratch | None:
        """Take the sole right to write the output, if there is one. Returns its scratch space."""
        if self.out and not self._scratch:
            self._scratch = self.enter_context(scratch_for(self.out))
        return self._scratch

    def workers(self, seconds: float) -> Workers:
        """Those for a step of this many core-seconds."""
        if self._on_ray is None and self.compute.uses_ray(seconds):
            self._on_ray = self.enter_context(ray_workers(self.compute))
        return self._on_ray or self.stages

    def workers_for(self, models: Iterable[Model[Any]], queries: Sequence[Query[Any]]) -> Workers:
        """Those on which each model answers each query."""
        return self.workers(
            sum(len(q.items) * q.seconds_per_item(m) for m in models for q in queries)
        )

    def partitions(self, given: TableInput, options: ReadOptions, whole: bool) -> list[Partition]:
        """An input's records. With `whole` they are one partition, in memory."""
        if whole:
            return [InMemory(read_records(given, options))]
        if is_path(given) and is_prepared(folder := Location.of(given)):
            described = Prepared.of(folder)
            check_prepared_options(folder, described.grid, options)
            size = 0 if described.grid.crs and described.shards else described.rows * ROW_BYTES
            needs_room = described.has_points and not described.shards
            if self.is_large(size) and self.reaches([folder], size, needs_room):
                return described.partitions(
                    folder, self.folder() if needs_room else folder, self.stages
                )
        elif is_path(given):
            source = Source(given, options)
            if layers := self.layers_if_large(source, given):
                return layers.partitions(layers.folder, self.stages)
            return in_memory(records_in(source))
        return in_memory(read_records(given, options))

    def layers_if_large(self, source: Source, given: TableInput) -> Layers | None:
        """None for a table that is better read into memory, or has to be."""
        size = source.text_bytes() or 0
        is_worth = (
            is_path(given) and self.is_large(size) and self.reaches([Location.of(given)], size)
        )
        return self.layers(source) if is_worth else None

    def layers(self, source: Source, grid: Grid | None = None) -> Layers:
        """A table's rows, sorted by user in the scratch space."""
        like = grid or source.options.grid().model_copy(
            update={"timezone": source.options.timezone}
        )
        return ingest(source, like, self.folder(), self.stages)

    def is_large(self, size: int, always: bool = False) -> bool:
        """Whether so much text is partitioned here, or with `always` on any number of workers."""
        on_ray = not always and self.compute.uses_ray(0)
        return size >= (LARGE_BYTES_ON_RAY if on_ray else LARGE_BYTES)

    def reaches(self, places: Sequence[Location], size: int, needs_room: bool = True) -> bool:
        """Whether the workers for inputs of this size see them, and the scratch space if needed.

        If so they run the stages from now on. If not, or with no `places`, this process does.
        """
        self.stages = Workers(0, self.compute.gpu)
        if not places:
            return False
        workers = self.workers(size / BYTES_PER_SECOND)
        if not workers.count:
            return True
        room = (self.out or Location.of(tempfile.gettempdir()) / "nextstop") if needs_room else None
        if is_shared(places, room):
            self.stages = workers
            return True
        log.warning(
            "%s is read by this process alone, since not every node sees both it and a folder to "
            "work in. Prepare it into s3://, gs:// or a shared mount, and give that.",
            places[0],
        )
        return False

    def folder(self) -> Location:
        """A new folder for this run alone."""
        if not (scratch := self.lock()):
            return Location.of(self.enter_context(temporary_folder()))
        self._n_folders += 1
        folder = scratch.root / f"input-{self._n_folders}"
        folder.delete()
        self.callback(folder.delete)
        return folder
