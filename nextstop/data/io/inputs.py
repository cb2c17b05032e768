"""The inputs of a command, and their names in its messages."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import cast

from nextstop.data.io.tables import TableInput, is_path
from nextstop.errors import InputError


def input_list(data: TableInput | Sequence[TableInput]) -> list[TableInput]:
    """One input or several, as a list."""
    inputs = list(data) if isinstance(data, list | tuple) else [cast(TableInput, data)]
    if not inputs:
        raise InputError("no input was given.")
    return inputs


@contextmanager
def naming(given: TableInput) -> Iterator[None]:
    """Put the input's name before the message of a mistake that is found after reading it."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{given if is_path(given) else 'the table'}: {error}") from None
