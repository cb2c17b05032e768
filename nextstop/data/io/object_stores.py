"""Open `s3://` and `gs://` addresses as pyarrow file systems, and explain their errors."""

import os
import re
from datetime import timedelta
from typing import NamedTuple
from urllib.parse import parse_qsl

from pyarrow import fs

from nextstop.errors import InputError, NextstopError

AWS_VARIABLES = (
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
    "AWS_REGION",
    "AWS_DEFAULT_REGION",
    "AWS_ENDPOINT_URL",
    "AWS_ENDPOINT_URL_S3",
)
GCS_RETRY_TIME = timedelta(seconds=20)
"""Google's client would try an address that does not answer for 15 minutes."""
S3_TIMEOUTS = {"connect_timeout": 5, "request_timeout": 20}
"""Seconds, for each of three attempts. By default a server that stalls for three has failed."""

_OPTIONS = {
    "s3": ("endpoint_override", "scheme", "region"),
    "gs": ("endpoint_override", "scheme"),
}
_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS",
}
_REFUSED = re.compile(
    "ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT|ExpiredToken|PERMISSION_DENIED|"
    "UNAUTHENTICATED|OAuth2 access token"
)


class Address(NamedTuple):
    scheme: str
    path: str
    """The bucket and the key. A key is taken literally, as the stores' own tools take it."""
    anonymous: bool
    options: dict[str, str]

    @classmethod
    def parse(cls, uri: str) -> Address:
        """Parse and check an address. Messages never repeat `uri`, which may hold a secret."""
        scheme, _, rest = uri.partition("://")
        if scheme not in _OPTIONS:
            raise InputError(f"{scheme}:// is not read or written. Use s3://, gs:// or a path.")
        path, _, query = rest.removeprefix("anonymous@").partition("?")
        found = cls(scheme, path.rstrip("/"), rest.startswith("anonymous@"), dict(parse_qsl(query)))
        if ":" in found.bucket or "@" in found.bucket + "".join(found.options.values()):
            raise InputError(
                f"the {scheme}:// address holds credentials, which would show in logs and in the "
                f"list of processes. Leave them out, and set {_CREDENTIALS[scheme]}."
            )
        if found.options.keys() - _OPTIONS[scheme]:
            raise InputError(f"after ?, {scheme}:// takes only {', '.join(_OPTIONS[scheme])}.")
        if not found.bucket:
            raise InputError(f"{scheme}:// needs a bucket, as in {scheme}://BUCKET/city.csv.gz.")
        return found

    @property
    def bucket(self) -> str:
        return self.path.partition("/")[0]

    def filesystem(self) -> fs.FileSystem:
        try:
            if self.scheme == "s3":
                return _s3(self)
            return fs.GcsFileSystem(
                anonymous=self.anonymous, retry_time_limit=GCS_RETRY_TIME, **self.options
            )
        except (OSError, ValueError) as error:
            raise store_error(f"{self.scheme}://{self.bucket}", error) from error


def is_store_address(text: str) -> bool:
    return "://" in text and not text.startswith("file://")


def store_error(place: str, error: Exception) -> NextstopError:
    if _REFUSED.search(str(error)):
        variables = _CREDENTIALS[place.partition(":")[0]]
        return InputError(f"{place}: access is refused. Check the machine's role, or {variables}.")
    return NextstopError(f"{place}: {str(error).partition('AWS Error ')[2] or error}")


def _s3(address: Address) -> fs.FileSystem:
    """Connect with the environment's settings passed explicitly. Nothing is then looked up on the
    network, and the file system still works after it is pickled to a worker."""
    options = address.options
    endpoint = options.get("endpoint_override") or _first("AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    region = options.get("region") or _first("AWS_REGION", "AWS_DEFAULT_REGION")
    keys = {
        "access_key": _first("AWS_ACCESS_KEY_ID"),
        "secret_key": _first("AWS_SECRET_ACCESS_KEY"),
        "session_token": _first("AWS_SESSION_TOKEN"),
    }
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        scheme=options.get("scheme"),
        region=region or ("us-east-1" if endpoint else fs.resolve_s3_region(address.bucket)),
        allow_delayed_open=True,  # a small object then takes one request, and not three
        **S3_TIMEOUTS,
        **({"anonymous": True} if address.anonymous else keys),
    )


def _first(*variables: str) -> str | None:
    return next(filter(None, map(os.environ.get, variables)), None)
