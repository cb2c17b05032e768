"""`synth`: write a synthetic city."""

from collections.abc import Iterator

import pyarrow as pa

from nextstop.data.storage import Location, PathLike
from nextstop.data.synth import count_masked, synthesize_parts
from nextstop.data.terms import forecast_table
from nextstop.data.writing import write_tables
from nextstop.pipelines.progress import progress


def synth(
    out: PathLike, *, users: int, masked_users: int | None = None, seed: int = 0, days: int = 75
) -> list[str]:
    """Write `data.csv.gz`, and in `truth.csv.gz` every true row of its masked users."""
    data, truth = (Location.of(out) / name for name in ("data.csv.gz", "truth.csv.gz"))

    masked = count_masked(users, masked_users)

    def tables(file: Location, count: int) -> Iterator[pa.Table]:
        # The masked users are generated once for each file, so that nothing is held.
        with progress(f"Writing {file}", count) as advance:
            for records, known in synthesize_parts(users, masked, seed, days, last=count):
                yield forecast_table(known if file is truth else records)
                advance(records.n_users)

    write_tables(tables(data, users), data)
    write_tables(tables(truth, masked), truth)
    return [str(data), str(truth)]
