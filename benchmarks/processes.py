"""Run the `nextstop` program, and measure the whole of it: every process that it starts."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

SAMPLE_SECONDS = 2.0


class Cost(NamedTuple):
    seconds: float
    """On the wall clock."""
    gib: float
    """The peak of all processes together, with shared pages counted once (PSS). Linux only."""
    driver_gib: float
    largest_gib: float
    """The peak resident memory of the command's own process, and of the largest one."""

    def __str__(self):
        memory = (
            f" {self.gib:6.1f} GiB, driver {self.driver_gib:.2f}, largest {self.largest_gib:.2f}"
        )
        return f"{self.seconds:8.1f} s" + (memory if self.gib else "")


def nextstop(*arguments):
    """Run a command to its end. Memory is sampled, so a short run reports none."""
    command = [sys.executable, "-m", "nextstop", *map(str, arguments)]
    with tempfile.TemporaryFile("w+") as log:
        start, peak, peaks = time.perf_counter(), 0, {}
        process = psutil.Popen(command, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.TimeoutExpired):
                process.wait(SAMPLE_SECONDS)
            peak = max(peak, _memory(process, peaks))
        seconds = time.perf_counter() - start
        if process.returncode:
            log.seek(0)
            sys.stderr.write(log.read())
            raise subprocess.CalledProcessError(process.returncode, command)
    sizes = peak, peaks.get(process.pid, 0), max(peaks.values(), default=0)
    return Cost(seconds, *(size / 2**30 for size in sizes))


def _memory(root, peaks):
    """The memory in use now. Each process's own peak so far is put in `peaks`."""
    total = 0
    with suppress(psutil.Error):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.Error, OSError, TypeError):
                status = Path(f"/proc/{process.pid}/status").read_text()
                peaks[process.pid] = 1024 * int(re.search(r"VmHWM:\s*(\d+)", status)[1])
                total += process.memory_full_info().pss
    return total
