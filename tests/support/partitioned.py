"""Limits so low that a test's small city takes the path of a large one."""

from contextlib import contextmanager

import pytest

from nextstop.data.io.tables import source
from nextstop.data.partitions import blocks, ingesting
from nextstop.pipelines.artifacts import parts
from nextstop.pipelines.runtime import execution


@contextmanager
def in_partitions(rows=1500, split_bytes=40_000):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(execution, "LARGE_BYTES", 1)
        patch.setattr(execution, "LARGE_BYTES_ON_RAY", 1)
        patch.setattr(ingesting, "SPLIT_BYTES", split_bytes)
        patch.setattr(blocks, "PARTITION_ROWS", rows)
        patch.setattr(source, "BLOCK_ROWS", rows)
        patch.setattr(parts, "PART_ROWS", rows)
        yield
