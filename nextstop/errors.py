"""The errors that the command line prints without a traceback."""


class NextstopError(Exception):
    """A run cannot go on, for a reason that the message states in full. Exit status 1."""

    exit_status = 1


class InputError(NextstopError, ValueError):
    """A mistake in the user's files or options: the place, the cause, the mend. Exit status 2."""

    exit_status = 2
