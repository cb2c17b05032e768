"""One run at a time for each output: a lock on a disk, and a lease on an object store."""

import logging
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock

from nextstop.data.io.storage import Location
from nextstop.errors import InputError, NextstopError

log = logging.getLogger("nextstop")

RENEW_SECONDS = 4.0
LEASE_SECONDS = 30.0
"""A claim that has not been renewed for this long is that of a run that was killed."""


@contextmanager
def sole_writer(output: Location) -> Iterator[None]:
    """Refuse to go on if another run is writing `output`, and keep others out meanwhile."""
    busy = InputError(f"another run is writing {output}. Wait, or change --out.")
    lock = output.sibling(f".{output.name}.lock")
    with _locked(Path(lock.path), busy) if output.is_local else _leased(lock, busy):
        yield


@contextmanager
def _locked(file: Path, busy: InputError) -> Iterator[None]:
    file.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = filelock.FileLock(file, blocking=False).acquire()
    except filelock.Timeout:
        raise busy from None
    with held:
        try:
            yield
        finally:
            file.unlink(missing_ok=True)


@contextmanager
def _leased(claims: Location, busy: InputError) -> Iterator[None]:
    """Each run writes a claim and then lists them all, so one of two runs sees the other."""
    ours, ended = claims / uuid.uuid4().hex, threading.Event()

    def renew() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(NextstopError):
                ours.write_bytes(b"")

    ours.write_bytes(b"")
    renewing = threading.Thread(target=renew, daemon=True)
    renewing.start()
    try:
        for claim in claims.files():
            if claim.name != ours.name and _is_renewed(claim, ours):
                raise busy
        yield
    finally:
        ended.set()
        renewing.join()
        # A claim that stays behind lapses, and must not hide the error that ended the run.
        with suppress(NextstopError):
            ours.delete()
            if not claims.files():
                claims.delete()  # pyarrow leaves an empty object in the folder's place


def _is_renewed(claim: Location, ours: Location) -> bool:
    """Watch a claim until it is renewed, or lapses. Its age is told by the store's own clock."""
    if (written := claim.info().mtime) is None:
        return False
    left = LEASE_SECONDS - (ours.info().mtime - written).total_seconds()
    deadline = time.monotonic() + left
    if left > 0:
        log.info("Waiting up to %.0f s to see whether an earlier run is still alive.", left)
    while time.monotonic() < deadline:
        time.sleep(RENEW_SECONDS / 8)
        if (latest := claim.info().mtime) != written:
            return latest is not None
    claim.delete()
    return False
