"""Ray starts a job through a shell, whose `python` need not be the one that runs the cluster."""

import os
import sys

VARIABLE = "NEXTSTOP_PYTHON"


def announce() -> None:
    """A set-up hook. The worker that supervises a job passes its environment to that shell."""
    os.environ[VARIABLE] = sys.executable
