"""The errors that the command line prints without a traceback."""

from collections.abc import Sequence
from difflib import get_close_matches


class NextstopError(Exception):
    """A run cannot go on, for a reason that the message states in full. Exit status 1."""

    exit_status = 1


class InputError(NextstopError, ValueError):
    """A mistake in the user's files or options: the place, the cause, the mend. Exit status 2."""

    exit_status = 2


def unknown_name(kind: str, name: str, known: Sequence[str]) -> str:
    """A message for a name that is not among `known`, with the nearest one that is."""
    nearest = get_close_matches(name, known, n=1)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    return f"unknown {kind} {name!r}.{hint} Known: {', '.join(known) or 'none'}."
