"""`synth`: write a synthetic city, or a metro."""

from collections.abc import Iterator
from typing import Literal

import pyarrow as pa

from nextstop.data.storage import Location, PathLike
from nextstop.data.synth import count_masked, synthesize_parts
from nextstop.data.terms import forecast_table
from nextstop.data.trips.metro import PAPER_USERS, synthesize_transit
from nextstop.data.writing import write_tables
from nextstop.errors import InputError, unknown_name
from nextstop.pipelines.progress import progress


def synth(
    out: PathLike,
    *,
    kind: Literal["city", "transit"] = "city",
    users: int | None = None,
    masked_users: int | None = None,
    seed: int = 0,
    days: int = 75,
) -> list[str]:
    """Write a city's `data.csv.gz` and `truth.csv.gz`, or a metro's `taps.csv` and `stations.csv`.

    A city needs `users`. A metro has by default as many as the MTSA-SC paper's data.
    """
    if kind == "transit":
        if masked_users is not None:
            raise InputError("a metro has no masked users. Leave out --masked-users.")
        return _metro(Location.of(out), PAPER_USERS if users is None else users, seed)
    if kind != "city":
        raise InputError(unknown_name("kind", kind, ["city", "transit"]))
    if users is None:
        raise InputError("say how many people the city has: --users N.")
    return _city(out, users, masked_users, seed, days)


def _metro(out: Location, users: int, seed: int) -> list[str]:
    files = [out / "taps.csv", out / "stations.csv"]
    for table, file in zip(synthesize_transit(users, seed), files, strict=True):
        write_tables([table], file)
    return list(map(str, files))


def _city(out: PathLike, users: int, masked_users: int | None, seed: int, days: int) -> list[str]:
    """The truth has every true row of the masked users."""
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
