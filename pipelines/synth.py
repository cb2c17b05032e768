"""`synth`: write a synthetic city, or a metro."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal

import pyarrow as pa

from nextstop.data.io.documents import Document
from nextstop.data.io.output_columns import forecast_table
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.writing import write_tables
from nextstop.data.synthetic.city import count_masked, synthesize_parts
from nextstop.data.synthetic.metro import PAPER_USERS, synthesize_transit
from nextstop.errors import InputError, unknown_name
from nextstop.pipelines.artifacts.guard import Target, guard, holds
from nextstop.pipelines.runtime.progress import progress

DATA_FILE, TRUTH_FILE, SYNTH_FILE = "data.csv.gz", "truth.csv.gz", ".synth.json"


class Synthesized(Document):
    """The hash of each file that `synth` wrote in a folder, by name."""

    describes = "a record of synthetic files"

    format_version: int = 1
    files: dict[str, str]


def synth(
    out: PathLike,
    *,
    kind: Literal["city", "transit"] = "city",
    users: int | None = None,
    masked_users: int | None = None,
    seed: int = 0,
    days: int = 75,
) -> list[str]:
    """Make a synthetic city in the challenge format, or a metro with smart-card taps.

    Parameters
    ----------
    out
        The folder for `data.csv.gz` and `truth.csv.gz`, or for `taps.csv` and `stations.csv`.
    kind
        "city" or "transit".
    users
        How many people. A metro has by default 2,013, as the MTSA-SC paper's data has.
    masked_users
        How many of a city's people to mask: by default a fifth, and 3,000 at most.
    seed
        Another seed gives another city.
    days
        How many days a city has.

    Returns
    -------
    list of str
        The files written.

    Raises
    ------
    InputError
        For a mistake in the arguments, or if a file would be lost that nextstop did not write.
    """
    if kind == "transit":
        if masked_users is not None:
            raise InputError("a metro has no masked users. Leave out --masked-users.")
        return _metro(Location.of(out), PAPER_USERS if users is None else users, seed)
    if kind != "city":
        raise InputError(unknown_name("kind", kind, ["city", "transit"]))
    if users is None:
        raise InputError("say how many people the city has: --users N.")
    return _city(Location.of(out), users, masked_users, seed, days)


def _metro(out: Location, users: int, seed: int) -> list[str]:
    taps, stations = synthesize_transit(users, seed)
    return _write(out, {"taps.csv": [taps], "stations.csv": [stations]})


def _city(out: Location, users: int, masked_users: int | None, seed: int, days: int) -> list[str]:
    """The truth has every true row of the masked users."""
    masked = count_masked(users, masked_users)

    def tables(name: str, count: int) -> Iterator[pa.Table]:
        # The masked users are generated once for each file, so that nothing is held.
        with progress(f"Writing {out / name}", count) as advance:
            for records, known in synthesize_parts(users, masked, seed, days, last=count):
                yield forecast_table(known if name == TRUTH_FILE else records)
                advance(records.n_users)

    return _write(
        out, {DATA_FILE: tables(DATA_FILE, users), TRUTH_FILE: tables(TRUTH_FILE, masked)}
    )


def _write(out: Location, files: Mapping[str, Iterable[pa.Table]]) -> list[str]:
    """Write the files, in place of none but those that an earlier `synth` wrote."""
    record = out / SYNTH_FILE
    hashes = Synthesized.read(record).files if holds(record, Synthesized) else {}
    targets = [Target(out / name, lambda f: hashes.get(f.name) == f.sha256()) for name in files]
    guard([], [Target.of_document(record, Synthesized), *targets])
    for name, tables in files.items():
        write_tables(tables, out / name)
        hashes[name] = (out / name).sha256()
        Synthesized(files=hashes).write(record)
    return [str(out / name) for name in files]
