"""`list_jobs`, `job_logs` and `stop_job`: list, follow and stop what `submit` started."""

import time
from collections.abc import Iterator

from nextstop.errors import NextstopError
from nextstop.pipelines.remote.client import Job, JobClient
from nextstop.pipelines.remote.logs import OUTAGE_SECONDS, POLL_SECONDS, log_lines


def list_jobs(address: str) -> list[Job]:
    """List the jobs that were submitted to a cluster.

    Parameters
    ----------
    address
        The URL of the cluster's dashboard.

    Returns
    -------
    list of Job
        Oldest first.

    Raises
    ------
    InputError
        If the cluster cannot be reached, or refuses the token.
    """
    return sorted(JobClient(address).jobs(), key=lambda job: job.started)


def job_logs(job: str, address: str, *, follow: bool = False) -> Iterator[str]:
    """Read a job's log.

    Parameters
    ----------
    job, address
        The job's id, and the URL of the cluster's dashboard.
    follow
        Whether to go on until the job ends.

    Returns
    -------
    iterator of str
        The lines.

    Raises
    ------
    InputError
        As for `list_jobs`, and if there is no such job.
    """
    client = JobClient(address)
    return log_lines(client, client.find(job).id, follow)


def stop_job(job: str, address: str) -> Job:
    """Stop a job, and wait until it has. The same command will go on from where it was.

    Parameters
    ----------
    job, address
        As for `job_logs`.

    Returns
    -------
    Job
        The job as it ended.

    Raises
    ------
    InputError
        As for `job_logs`.
    """
    client, deadline = JobClient(address), time.monotonic() + OUTAGE_SECONDS
    while (found := client.find(job)).exit_status is None:
        if time.monotonic() > deadline:
            raise NextstopError(f"{job} was told to stop, and is still {found.status}.")
        client.api.stop_job(job)
        time.sleep(POLL_SECONDS)
    return found
