"""Array types, and the arithmetic of flat arrays that offsets divide into groups."""

from collections.abc import Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

Bools = NDArray[np.bool_]
Int16s = NDArray[np.int16]
Int32s = NDArray[np.int32]
Int64s = NDArray[np.int64]
Float32s = NDArray[np.float32]
Float64s = NDArray[np.float64]


def read_only[Scalar: np.generic](array: NDArray[Any], dtype: type[Scalar]) -> NDArray[Scalar]:
    """A contiguous read-only view of `array`, copied only if its type or layout differs.

    Arrays from Ray's object store are read-only, and Numba compiles a kernel again for those.
    Shared arrays are read-only everywhere, so that one compiled kernel serves both paths.
    """
    view = np.ascontiguousarray(array, dtype).view()
    view.flags.writeable = False
    return view


def offsets_of(counts: NDArray[np.integer[Any]]) -> Int64s:
    """Where each group starts, and where the last ends. Shape (n_groups + 1,)."""
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


def group_of_rows(offsets: Int64s) -> Int32s:
    """The group that each row belongs to. Shape (n_rows,)."""
    return np.repeat(np.arange(len(offsets) - 1, dtype=np.int32), np.diff(offsets))


def rows_of_groups(offsets: Int64s, groups: NDArray[np.integer[Any]]) -> tuple[Int64s, Int64s]:
    """The rows of `groups`, in that order, and the offsets of the groups among those rows."""
    counts = offsets[groups + 1] - offsets[groups]
    taken = offsets_of(counts)
    return np.arange(taken[-1]) + np.repeat(offsets[groups] - taken[:-1], counts), taken


def offsets_where(offsets: Int64s, keep: Bools) -> Int64s:
    """The offsets of the same groups once only the rows in `keep` remain."""
    counts = np.zeros(len(offsets) - 1, np.int64)
    # Block by block, since reduceat widens its whole input to 8 bytes a row.
    for first in range(0, len(counts), 4096):
        bounds = offsets[first : first + 4097]
        filled = np.flatnonzero(np.diff(bounds))
        block = keep[bounds[0] : bounds[-1]]
        counts[first + filled] = np.add.reduceat(block, bounds[filled] - bounds[0], dtype=np.int64)
    return offsets_of(counts)


def padded_sum(counts: Collection[Int64s]) -> Int64s:
    """The sum of arrays that are taken to go on with zeros."""
    total = np.zeros(max(map(len, counts), default=0), np.int64)
    for each in counts:
        total[: len(each)] += each
    return total
