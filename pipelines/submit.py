"""`submit`: run a command on a cluster as a Ray job, with this machine's copy of the package."""

import logging
import os
import secrets
import shlex
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import ray

from nextstop.actors import interpreter
from nextstop.data.io.storage import PathLike
from nextstop.errors import InputError, NextstopError
from nextstop.pipelines.remote.client import COMMAND_KEY, Job, JobClient
from nextstop.pipelines.remote.logs import ACCEPTED, RESULT, log_lines
from nextstop.pipelines.remote.submission import FOLDER, packed
from nextstop.pipelines.runtime import compat
from nextstop.pipelines.runtime.cluster import shipping
from nextstop.pipelines.runtime.temporary import temporary_folder

log = logging.getLogger("nextstop")

# A shell runs this, so it holds nothing of the user's. The arguments travel in a file.
ENTRY_POINT = f'exec "${{{interpreter.VARIABLE}:-python}}" -P -m nextstop jobs run'


@dataclass(frozen=True)
class Submitted:
    job: Job
    output: str
    """What the command printed as its result, if it was waited for."""


class JobError(NextstopError):
    """A job that failed or was stopped. Its exit status becomes this program's."""

    def __init__(self, message: str, exit_status: int = 1) -> None:
        super().__init__(message)
        self.exit_status = exit_status


def submit(
    command: Sequence[PathLike], address: str, *, wait: bool = True, send_credentials: bool = False
) -> Submitted:
    """Run a command on a Ray cluster. Its log goes to the `nextstop` logger.

    Parameters
    ----------
    command
        The words of any command but `submit` and `jobs`: `["predict", DATA, "--out", OUT]`.
    address
        The URL of the cluster's dashboard.
    wait
        Whether to wait for the end, or only until the cluster has checked the paths.
    send_credentials
        Whether to give the job this machine's AWS_* variables.

    Returns
    -------
    Submitted
        With the `job`, and the `output` that the command printed.

    Raises
    ------
    InputError
        For a mistake in the command, or if the cluster cannot be reached.
    NextstopError
        If the job fails or is stopped. Its `exit_status` is the job's.
    """
    words, results = [os.fspath(word) for word in command], []
    with ExitStack() as following, ExitStack() as until_accepted:
        staging = until_accepted.enter_context(temporary_folder())
        (folder := staging / FOLDER).mkdir()
        until_accepted.enter_context(packed(words, folder, send_credentials))
        client = JobClient(address)
        name = _start(client, words, folder)
        following.enter_context(_left_running(name, client.url))
        last_words: list[str] = []
        for line in log_lines(client, name, follow=True):
            if line.startswith(RESULT):
                results.append(line.removeprefix(RESULT) + "\n")
                continue
            log.info("%s", line)
            last_words = [*last_words[-9:], line]
            if line == ACCEPTED:
                until_accepted.close()
                if not wait:
                    return Submitted(client.find(name), "")
        job = client.find(name)
    if job.exit_status:
        unseen = [] if log.isEnabledFor(logging.INFO) else last_words
        raise JobError("\n".join([_ending(client, job), *unseen]), job.exit_status)
    return Submitted(job, "".join(results))


def _ending(client: JobClient, job: Job) -> str:
    if job.status == "stopped":
        return f"job {job.id} was stopped."
    if (details := client.api.get_job_info(job.id)).driver_exit_code is None:
        return f"Ray could not run job {job.id}: {details.message}"
    return f"job {job.id} failed with status {job.exit_status}."


def _start(client: JobClient, words: list[str], folder: Path) -> str:
    if client.ray_version != ray.__version__:
        raise InputError(
            f"the cluster at {client.url} runs Ray {client.ray_version}, and this machine has "
            f"Ray {ray.__version__}. Install the same version on both."
        )
    name = client.api.submit_job(
        entrypoint=ENTRY_POINT,
        submission_id=f"{words[0]}-{secrets.token_hex(4)}",
        runtime_env=compat.with_setup_hook(shipping(folder), interpreter.announce),
        metadata={COMMAND_KEY: shlex.join(words)},
    )
    log.info("Submitted job %s.", name)
    return name


@contextmanager
def _left_running(job: str, address: str) -> Iterator[None]:
    """Losing sight of a job, through Ctrl-C or the network, does not end it."""
    try:
        yield
    except BaseException:
        log.warning(
            "The job goes on. `nextstop jobs logs|stop %s --address %s` follows or ends it.",
            job,
            address,
        )
        raise
