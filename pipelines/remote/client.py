"""Ray's job client, made to give up in seconds and to say why without showing the token."""

import logging
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import ray
import requests
from ray.exceptions import AuthenticationError
from ray.job_submission import JobDetails, JobSubmissionClient

from nextstop.errors import InputError, NextstopError
from nextstop.pipelines.runtime.cluster import environment
from nextstop.pipelines.runtime.joining import CONNECT_SECONDS, check_token, token_refused

ANSWER_SECONDS = 60.0
_THIS_MACHINE = ("127.0.0.1", "localhost", "::1")
_MEND = "Give the URL of the cluster's dashboard, such as http://127.0.0.1:8265."


class JobClient(JobSubmissionClient):
    def __init__(self, address: str) -> None:
        url = _dashboard_url(address)
        check_token(url)
        for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
            logging.getLogger(name).setLevel(logging.WARNING)
        self._answer_seconds = 2 * CONNECT_SECONDS
        try:
            # Ray prefers this variable, and then RAY_ADDRESS, to the address that it is given.
            with environment({"RAY_API_SERVER_ADDRESS": url}):
                super().__init__(url)
        except RuntimeError, KeyError, TypeError, requests.RequestException:
            raise InputError(f"what listens at {url} is not Ray's Jobs API. {_MEND}") from None
        self._answer_seconds = ANSWER_SECONDS

    def check_version(self) -> None:
        if self._server_ray_version != ray.__version__:
            raise InputError(
                f"the cluster at {self._address} runs Ray {self._server_ray_version}, and this "
                f"machine has Ray {ray.__version__}. Install the same version on both."
            )

    def find(self, job: str) -> JobDetails | None:
        response = self._do_request("GET", f"/api/jobs/{job}")
        if response.status_code == HTTPStatus.NOT_FOUND:
            return None
        if not response.ok:
            self._raise_error(response)
        return JobDetails(**response.json())

    def _do_request(self, method: str, endpoint: str, **options: Any) -> requests.Response:
        host = urlsplit(self._address).hostname
        if host in _THIS_MACHINE:
            options["proxies"] = {"no_proxy": host}  # or HTTP_PROXY would be handed the token
        try:
            timeout = CONNECT_SECONDS, self._answer_seconds
            return super()._do_request(method, endpoint, timeout=timeout, **options)
        except AuthenticationError:
            raise token_refused(self._address) from None
        except (requests.RequestException, UnicodeError) as error:
            raise InputError(f"cannot reach {self._address}: {_cause(error)}. {_MEND}") from None

    def _raise_error(self, r: requests.Response) -> None:
        cause = r.text.strip().rpartition("\n")[2][:300]
        raise NextstopError(f"{self._address} answered with status {r.status_code}: {cause}")


def _dashboard_url(address: str) -> str:
    if "@" in address:
        raise InputError("--address holds credentials. Put the token in RAY_AUTH_TOKEN.")
    url = (address if "://" in address else f"http://{address}").rstrip("/")
    if not url.startswith(("http://", "https://")):
        raise InputError(f"--address {address} is not an HTTP address. {_MEND}")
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
