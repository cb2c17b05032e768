"""`submit`: run a command on a cluster as a Ray job, with this machine's copy of the package."""

import logging
import os
import secrets
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from nextstop.actors import interpreter
from nextstop.data.io.storage import PathLike
from nextstop.errors import NextstopError
from nextstop.pipelines import jobs
from nextstop.pipelines.remote.submission import FOLDER, packed
from nextstop.pipelines.runtime.cluster import shipping

if TYPE_CHECKING:
    from nextstop.pipelines.remote.client import JobClient

log = logging.getLogger("nextstop")

# A shell runs this, so it holds nothing of the user's. The arguments travel in a file.
ENTRY_POINT = f'exec "${{{interpreter.VARIABLE}:-python}}" -P -m nextstop jobs run'
ACCEPTED = "The cluster has accepted the job."


@dataclass(frozen=True)
class Submitted:
    job: jobs.Job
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
    """Run `command`, such as `["predict", DATA, "--out", OUT]`, on the cluster at a URL.

    The job's log goes to the `nextstop` logger. Without `wait` this returns once the cluster has
    checked the paths. `send_credentials` gives the job this machine's AWS_* variables.
    """
    words, results = [os.fspath(word) for word in command], []
    with ExitStack() as following, ExitStack() as until_accepted:
        staging = until_accepted.enter_context(tempfile.TemporaryDirectory(prefix="nextstop-"))
        (folder := Path(staging, FOLDER)).mkdir()
        until_accepted.enter_context(packed(words, folder, send_credentials))
        client = jobs.client_for(address)
        client.check_version()
        name = _start(client, words, folder)
        following.enter_context(_left_running(name, client.get_address()))
        last_words: list[str] = []
        for line in jobs.log_lines(client, name, follow=True):
            if line.startswith(jobs.RESULT):
                results.append(line.removeprefix(jobs.RESULT) + "\n")
                continue
            log.info("%s", line)
            last_words = [*last_words[-9:], line]
            if line == ACCEPTED:
                until_accepted.close()
                if not wait:
                    return Submitted(jobs.find(client, name), "")
        job = jobs.find(client, name)
    if job.exit_status:
        unseen = [] if log.isEnabledFor(logging.INFO) else last_words
        raise JobError("\n".join([_ending(client, job), *unseen]), job.exit_status)
    return Submitted(job, "".join(results))


def _ending(client: JobClient, job: jobs.Job) -> str:
    if job.status == "stopped":
        return f"job {job.id} was stopped."
    if (details := client.get_job_info(job.id)).driver_exit_code is None:
        return f"Ray could not run job {job.id}: {details.message}"
    return f"job {job.id} failed with status {job.exit_status}."


def _start(client: JobClient, words: list[str], folder: Path) -> str:
    from ray._private.runtime_env.setup_hook import export_setup_func_module

    hook = f"{interpreter.__name__}.{interpreter.announce.__name__}"
    name = client.submit_job(
        entrypoint=ENTRY_POINT,
        submission_id=f"{words[0]}-{secrets.token_hex(4)}",
        runtime_env=dict(export_setup_func_module(shipping(folder), hook)),
        metadata={jobs.COMMAND_KEY: shlex.join(words)},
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
