"""A client of Ray's Jobs API that gives up in seconds, and says why without showing the token."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from http import HTTPStatus
from typing import NoReturn
from urllib.parse import urlsplit

import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails

from nextstop.errors import InputError, NextstopError
from nextstop.pipelines.runtime import compat
from nextstop.pipelines.runtime.joining import CONNECT_SECONDS, check_token, token_refused
from nextstop.pipelines.runtime.loopback import environment

ANSWER_SECONDS = 60.0
STOPPED_STATUS = 143
COMMAND_KEY = "nextstop"
"""Of the job's metadata: the command as the user wrote it."""
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")
_REMEDY = "Give the URL of the cluster's dashboard, such as http://127.0.0.1:8265."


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


class _NotFoundError(NextstopError):
    pass


class JobClient:
    def __init__(self, address: str) -> None:
        self.url, self._answer_seconds = _dashboard_url(address), 2 * CONNECT_SECONDS
        check_token(self.url)
        try:
            # Ray prefers this variable, and then RAY_ADDRESS, to the address that it is given.
            with environment({"RAY_API_SERVER_ADDRESS": self.url}):
                self.api, self.ray_version = compat.job_client(self.url, self._request, self._fail)
        except RuntimeError, KeyError, TypeError, requests.RequestException:
            raise InputError(
                f"what listens at {self.url} is not Ray's Jobs API. {_REMEDY}"
            ) from None
        self._answer_seconds = ANSWER_SECONDS

    def jobs(self) -> list[Job]:
        return [_job(details) for details in self.api.list_jobs() if details.submission_id]

    def find(self, job: str) -> Job:
        with suppress(_NotFoundError):
            if (
                re.fullmatch(r"\w[\w.-]*", job)
                and (found := self.api.get_job_info(job)).submission_id
            ):
                return _job(found)
        raise InputError(f"the cluster has no job {job!r}. `nextstop jobs list` names its jobs.")

    def _request(self, send: Callable[..., requests.Response]) -> requests.Response:
        host = urlsplit(self.url).hostname
        # Or HTTP_PROXY would be handed the token.
        proxies = {"no_proxy": host} if host in _THIS_MACHINE else None
        try:
            return send(timeout=(CONNECT_SECONDS, self._answer_seconds), proxies=proxies)
        except AuthenticationError:
            raise token_refused(self.url) from None
        except (requests.RequestException, UnicodeError) as error:
            raise InputError(f"cannot reach {self.url}: {_cause(error)}. {_REMEDY}") from None

    def _fail(self, response: requests.Response) -> NoReturn:
        cause = response.text.strip().rpartition("\n")[2][:300]
        kind = _NotFoundError if response.status_code == HTTPStatus.NOT_FOUND else NextstopError
        raise kind(f"{self.url} answered with status {response.status_code}: {cause}")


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


def _dashboard_url(address: str) -> str:
    if "@" in address:
        raise InputError("--address holds credentials. Put the token in RAY_AUTH_TOKEN.")
    url = (address if "://" in address else f"http://{address}").rstrip("/")
    if not url.startswith(("http://", "https://")):
        raise InputError(f"--address {address} is not an HTTP address. {_REMEDY}")
    return url


def _cause(error: BaseException) -> str:
    """The system's own words. Those of `requests` may quote the header that holds the token."""
    if isinstance(error, requests.exceptions.InvalidHeader | UnicodeError):
        return "the token holds a line break, or another character that HTTP cannot carry"
    if isinstance(error, requests.Timeout):
        return "no answer"
    while error.__context__:
        error = error.__context__
    return getattr(error, "strerror", None) or "no HTTP answer"
