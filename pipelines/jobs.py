"""`jobs`: list, follow and stop what `submit` started, through Ray's Jobs API."""

import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING

from nextstop.errors import InputError, NextstopError

if TYPE_CHECKING:
    from ray.job_submission import JobDetails

    from nextstop.pipelines.remote.client import JobClient

POLL_SECONDS = 0.5
OUTAGE_SECONDS = 60.0
"""How long a cluster may fail to answer while a job is followed, as when a tunnel reconnects."""
STOPPED_STATUS = 143
COMMAND_KEY = "nextstop"
"""Of the job's metadata: the command as the user wrote it."""
RESULT = "result| "
"""Ray joins a job's two streams in one log, so this marks the lines of its standard output."""

_RAYS_OWN = re.compile(r".*\bRuntime env is setting up\.|Running entrypoint for job ")


@dataclass(frozen=True)
class Job:
    id: str
    status: str
    """pending, running, succeeded, failed or stopped."""
    command: str
    started: datetime
    ended: datetime | None
    exit_status: int | None
    """As a shell would give it. None until the job has ended."""


def list_jobs(address: str) -> list[Job]:
    """The jobs that were submitted to the cluster, oldest first."""
    found = [_job(details) for details in client_for(address).list_jobs() if details.submission_id]
    return sorted(found, key=lambda job: job.started)


def job_logs(job: str, address: str, *, follow: bool = False) -> Iterator[str]:
    """The lines of a job's log so far, and with `follow` the later ones until the job ends."""
    client = client_for(address)
    return log_lines(client, find(client, job).id, follow)


def stop_job(job: str, address: str) -> Job:
    """Stop a job, and wait until it has. The same command will go on from where it was."""
    client = client_for(address)
    deadline = time.monotonic() + OUTAGE_SECONDS
    while (found := find(client, job)).exit_status is None:
        if time.monotonic() > deadline:
            raise NextstopError(f"{job} was told to stop, and is still {found.status}.")
        client.stop_job(job)
        time.sleep(POLL_SECONDS)
    return found


def client_for(address: str) -> JobClient:
    from nextstop.pipelines.remote.client import JobClient

    return JobClient(address)


def find(client: JobClient, job: str) -> Job:
    details = client.find(job) if re.fullmatch(r"\w[\w.-]*", job) else None
    if details is None or not details.submission_id:
        raise InputError(f"the cluster has no job {job!r}. `nextstop jobs list` names its jobs.")
    return _job(details)


def log_lines(client: JobClient, job: str, follow: bool) -> Iterator[str]:
    """By polling: unlike Ray's stream, it can go on after a broken connection."""
    given, answered = 0, time.monotonic()
    while True:
        try:
            last = not follow or find(client, job).exit_status is not None
            *lines, unfinished = client.get_job_logs(job).split("\n")
            answered = time.monotonic()
        except NextstopError:
            if not follow or time.monotonic() > answered + OUTAGE_SECONDS:
                raise
        else:
            lines += [unfinished] if last and unfinished else []
            yield from (line for line in lines[given:] if not _RAYS_OWN.match(line))
            given = max(given, len(lines))
            if last:
                return
        time.sleep(POLL_SECONDS)


def _job(details: JobDetails) -> Job:
    status, code = details.status.value.lower(), details.driver_exit_code
    failure = 1 if not code else code if code > 0 else 128 - code
    started, ended = (
        datetime.fromtimestamp((moment or 0) // 1000).astimezone()
        for moment in (details.start_time, details.end_time)
    )
    return Job(
        id=str(details.submission_id),
        status=status,
        command=(details.metadata or {}).get(COMMAND_KEY, details.entrypoint),
        started=started,
        ended=ended if details.end_time else None,
        exit_status={"succeeded": 0, "stopped": STOPPED_STATUS, "failed": failure}.get(status),
    )
