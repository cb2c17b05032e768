"""A job's log, which carries its progress and its results."""

import logging
import re
import time
from collections.abc import Iterator

from nextstop.errors import NextstopError
from nextstop.pipelines.remote.client import JobClient

log = logging.getLogger("nextstop")

POLL_SECONDS = 0.5
OUTAGE_SECONDS = 60.0
"""How long a cluster may fail to answer while a job is followed, as when a tunnel reconnects."""
ACCEPTED = "The cluster has accepted the job."
RESULT = "result| "
"""Ray joins a job's two streams in one log, so this marks the lines of its standard output."""

_RAYS_OWN = re.compile(r".*\bRuntime env is setting up\.|Running entrypoint for job ")


def log_lines(client: JobClient, job: str, follow: bool) -> Iterator[str]:
    """Poll for the lines. Unlike Ray's stream, that can go on after a broken connection."""
    given, deadline = 0, None
    while True:
        try:
            last = not follow or client.find(job).exit_status is not None
            *lines, unfinished = client.api.get_job_logs(job).split("\n")
            deadline = None
        except NextstopError:
            if follow and deadline is None:
                log.warning("%s does not answer. Trying for %g s.", client.url, OUTAGE_SECONDS)
                deadline = time.monotonic() + OUTAGE_SECONDS
            if deadline is None or time.monotonic() > deadline:
                raise
        else:
            lines += [unfinished] if last and unfinished else []
            yield from (line for line in lines[given:] if not _RAYS_OWN.match(line))
            given = max(given, len(lines))
            if last:
                return
        time.sleep(POLL_SECONDS)
