"""`synth --kind transit`: write a synthetic metro."""

from nextstop.data.storage import Location, PathLike
from nextstop.data.trips.metro import PAPER_USERS, synthesize_transit
from nextstop.data.writing import write_tables


def synth_transit(out: PathLike, *, users: int | None = None, seed: int = 0) -> list[str]:
    """Write `taps.csv` and `stations.csv`. The default size is that of the MTSA-SC paper's data."""
    tables = synthesize_transit(PAPER_USERS if users is None else users, seed)
    files = [Location.of(out) / name for name in ("taps.csv", "stations.csv")]
    for table, file in zip(tables, files, strict=True):
        write_tables([table], file)
    return list(map(str, files))
