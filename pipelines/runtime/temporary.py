"""Temporary folders that are removed even if their run is killed, with the Ray that lives in one.

A small process waits for the run to die, and then runs this file. If it is killed too, the next run
finds the folder unlocked and removes it.
"""

import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

PREFIX, LOCK = "nextstop-", ".in-use"
# A run that ends by itself writes a line. One that is killed only closes the pipe.
WATCH = ["/bin/sh", "-c", 'read -r line || exec "$@"', "nextstop-watcher"]


@contextmanager
def temporary_folder(parent: str | None = None) -> Iterator[Path]:
    """A new private folder in `parent`, by default `TMPDIR`, for the length of the block."""
    folder = Path(tempfile.mkdtemp(prefix=PREFIX, dir=parent)).absolute()
    watcher = subprocess.Popen(
        [*WATCH, sys.executable, "-P", __file__, folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        with open(folder / f"{LOCK}.new", "wb") as lock:
            # Named only once it is held, so that no other run can find it free.
            with suppress(OSError):  # Some network file systems have no locks.
                fcntl.flock(lock, fcntl.LOCK_EX)
                os.rename(lock.name, folder / LOCK)
            _remove_abandoned(folder)
            yield folder
    finally:
        if any(folder.glob(f"{LOCK}*")):
            shutil.rmtree(folder, ignore_errors=True)
        watcher.communicate(b"\n")


def keep(folder: Path) -> None:
    """Let a temporary folder outlast its block."""
    for lock in folder.glob(f"{LOCK}*"):
        lock.unlink()


def end_processes(home: Path) -> None:
    """Kill the processes whose `HOME` is this temporary folder, and wait for them."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("HOME") == str(home) and process.pid != os.getpid():
                process.kill()
                found.append(process)
    psutil.wait_procs(found, timeout=5)


def _remove_abandoned(beside: Path) -> None:
    for folder in set(beside.parent.glob(f"{PREFIX}*")) - {beside}:
        with suppress(OSError):
            if folder.lstat().st_uid == os.getuid():
                with open(folder / LOCK, "r+b") as lock:
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    _remove(folder)


def _remove(folder: Path) -> None:
    end_processes(folder)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _remove(Path(sys.argv[1]))
