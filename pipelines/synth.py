"""`synth`: write a synthetic city."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from nextstop.data.storage import Location, PathLike
from nextstop.data.synth import synthesize_parts
from nextstop.data.terms import forecast_table
from nextstop.data.writing import write_tables
from nextstop.pipelines.progress import progress


def synth(
    out: PathLike, *, users: int, masked_users: int | None = None, seed: int = 0, days: int = 75
) -> list[str]:
    """Write `data.csv.gz`, and in `truth.csv.gz` every true row of its masked users."""
    data, truth = (Location.of(out) / name for name in ("data.csv.gz", "truth.csv.gz"))

    def tables(answers: bool) -> Iterator[pa.Table]:
        # Generated once for each file: that is cheaper than writing, and nothing is held.
        with progress(f"Writing {truth if answers else data}", users) as advance:
            for records, known in synthesize_parts(users, masked_users, seed, days):
                hidden = np.flatnonzero(records.times().where(records.masked).counts)
                yield forecast_table(known.take(hidden) if answers else records)
                advance(records.n_users)

    write_tables(tables(answers=False), data)
    write_tables(tables(answers=True), truth)
    return [str(data), str(truth)]
