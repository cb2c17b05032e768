"""The most that an input may hold. Input past a limit is refused."""

import os
import resource
from contextlib import suppress
from pathlib import Path

MAX_REGION_CELLS = 2048
"""Along each side of a region: 1,024 km of 500 m cells."""
MAX_GRID_CELLS = 32_000
"""Along each side of the grid on which all regions lie. Cells are numbered in 16 bits."""
MAX_DAYS = 7305
"""Twenty years, from the first record to the last."""
MAX_ROWS = 2_000_000_000
MAX_VALUE_BYTES = 256
"""Of an id, or of any other value in a column that is read."""
MAX_LINE_BYTES = 1 << 20
MAX_GEOJSON_BYTES = 1 << 29
GEOJSON_MEMORY_FACTOR = 12
"""GeoJSON is parsed whole, and takes up to this many times its size in memory."""
MAX_EXPANSION = 200
FREE_EXPANSION_BYTES = 1 << 24
"""Past this many bytes, a compressed file may expand to `MAX_EXPANSION` times its size at most."""


def memory_bytes() -> int:
    """The most memory that this process may use: the machine's, its container's or its own cap."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    caps = (resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA))
    limits += [cap for cap in caps if cap != resource.RLIM_INFINITY]
    with suppress(OSError, ValueError):  # No container, or one whose limit reads "max".
        limits.append(int(Path("/sys/fs/cgroup/memory.max").read_text()))
    return min(limits)


def excess_rows(rows: int, row_bytes: int, memory: int) -> str | None:
    """The limit that a table breaks if each of its rows takes `row_bytes` of `memory`, if any."""
    if rows > MAX_ROWS:
        return f"has more rows than the limit of {MAX_ROWS:,}. Split it by user."
    if rows * row_bytes > memory:
        return (
            f"has more rows than the limit of {memory // row_bytes:,} for {memory / 2**30:.1f} GiB "
            "of memory. Split it by user, or use a larger machine."
        )
    return None
