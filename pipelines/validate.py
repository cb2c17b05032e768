"""`validate`: check a challenge submission against the data that it answers."""

from typing import Unpack

import pyarrow as pa

from nextstop.data.io.inputs import naming
from nextstop.data.io.options import ReadKeywords, ReadOptions
from nextstop.data.io.reading import read_records
from nextstop.data.io.storage import Location, PathLike
from nextstop.data.io.submissions import Fault, find_faults
from nextstop.data.io.tables import TableInput
from nextstop.errors import InputError


def validate(
    submission: PathLike, data: TableInput, **reading: Unpack[ReadKeywords]
) -> list[Fault]:
    """Check a challenge submission by the rules of the official validator.

    Parameters
    ----------
    submission
        The path of a CSV or CSV.gz file.
    data
        The masked data that it answers: a path or a table.
    **reading
        As for `predict`.

    Returns
    -------
    list of Fault
        Each kind of fault, with its `cause`, its `count` and where it `first` occurs. The list is
        empty if the submission is valid.

    Raises
    ------
    InputError
        If either cannot be read, or `data` has no masked row.
    """
    records = read_records(data, ReadOptions.parse(reading))
    with naming(data):
        if not records.masked.any():
            raise InputError("no row is masked. Give the file that the submission answers.")
        if not pa.types.is_integer(records.ids.type):
            raise InputError("some user ids are text, and the challenge takes only numbers.")
    return find_faults(Location.of(submission), records.times().where(records.masked))
