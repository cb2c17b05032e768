"""The command line, run as a user would."""

import contextlib
import io
import sys
from typing import NamedTuple

from nextstop.cli.app import main

PROGRAM = [sys.executable, "-m", "nextstop"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def nextstop(*arguments):
    """Run a command in this process, which saves its imports."""
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            main([str(argument) for argument in arguments])
        except SystemExit as end:
            return Outcome(end.code, out.getvalue(), err.getvalue())
