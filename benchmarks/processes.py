"""Run the `nextstop` program, and measure the whole of it: every process that it starts."""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

SAMPLE_SECONDS = 2.0


class Cost(NamedTuple):
    seconds: float
    """On the wall clock."""
    gib: float
    """The peak of all processes together, with shared pages counted once (PSS). Linux only."""

    def __str__(self):
        return f"{self.seconds:8.1f} s" + (f" {self.gib:6.1f} GiB" if self.gib else "")


def nextstop(*arguments):
    """Run a command to its end. Memory is sampled, so a short run reports none."""
    command = [sys.executable, "-m", "nextstop", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.TimeoutExpired):
                process.wait(SAMPLE_SECONDS)
            peak = max(peak, _memory(process))
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            sys.stderr.write(log.read())
            raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(seconds, peak / 2**30)


def _memory(root):
    total = 0
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total
