"""What a node can say of a path, so that the driver can tell whether the two share it."""

import hashlib

from nextstop.data.io.storage import Location
from nextstop.errors import NextstopError

SAMPLE_BYTES = 1 << 16


def fingerprint(place: Location) -> str | None:
    """A hash of the sizes of a file, or of a folder's files, and of the first one's two ends.

    None if this machine cannot read it.
    """
    try:
        if place.is_folder():
            # Hidden files are other runs' markers and scratch space, which come and go.
            inside = len(place.path)
            files = [f for f in place.files(recursive=True) if "/." not in f.path[inside:]]
        else:
            files = [place]
        digest = hashlib.sha256(repr([(file.name, file.info().size) for file in files]).encode())
        for file in files[:1]:
            with file.open() as stream:
                for start in (0, max(stream.size() - SAMPLE_BYTES, 0)):
                    digest.update(stream.read_at(SAMPLE_BYTES, start))
    except NextstopError, OSError:
        return None
    return digest.hexdigest()


def fingerprints(places: list[Location]) -> list[str | None]:
    return list(map(fingerprint, places))
