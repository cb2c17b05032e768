"""Why a cluster cannot be joined. Ray itself would retry most of these cases for minutes."""

import socket
from urllib.parse import urlsplit

from nextstop.errors import InputError
from nextstop.pipelines.runtime import compat

CONNECT_SECONDS = 5.0
TOKEN_REMEDY = (
    "Put the cluster's token (`ray get-auth-token` on its head node) in ~/.ray/auth_token or in "
    "RAY_AUTH_TOKEN. For a cluster that has none, set RAY_AUTH_MODE=disabled."
)


def check_joinable(address: str) -> None:
    """Refuse anything but the head of a cluster that takes our token and runs on this machine."""
    if address == "auto":
        try:
            address = compat.auto_address()
        except ConnectionError:
            raise InputError("--address is auto, and no Ray runs on this machine.") from None
    if "://" in address:
        raise InputError(
            "--address is a URL. Give the head node's host:port (6379 by default) from a node of "
            "the cluster, or use `nextstop submit --address URL` from elsewhere."
        )
    try:
        head = urlsplit(f"//{address}")
        if not head.port:
            raise ValueError("give it as host:port")
        socket.create_connection((head.hostname, head.port), CONNECT_SECONDS).close()
    except TimeoutError:
        raise InputError(
            f"cannot reach a cluster at {address}: no answer within {CONNECT_SECONDS:g} s."
        ) from None
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a cluster at {address}: {error}.") from error
    _check_head(address)


def check_token(address: str) -> None:
    from ray.exceptions import AuthenticationError

    try:
        compat.require_token()
    except AuthenticationError:
        raise InputError(
            f"there is no token for the cluster at {address}. {TOKEN_REMEDY}"
        ) from None


def token_refused(address: str) -> InputError:
    return InputError(f"the cluster at {address} refused the token. {TOKEN_REMEDY}")


def _check_head(address: str) -> None:
    import grpc

    check_token(address)
    try:
        is_member = compat.has_node_here(address, 2 * CONNECT_SECONDS)
    except grpc.RpcError as error:
        if error.code() == grpc.StatusCode.UNAUTHENTICATED:
            raise token_refused(address) from None
        is_silent = error.code() == grpc.StatusCode.DEADLINE_EXCEEDED
        raise InputError(
            f"what listens at {address} does not answer as a Ray head node"
            f"{f' within {2 * CONNECT_SECONDS:g} s' * is_silent}. Give the port that "
            "`ray start` printed (6379 by default). The dashboard's is for `nextstop submit`."
        ) from None
    if not is_member:
        raise InputError(
            f"this machine is not a node of the cluster at {address}. Run the command on one, or "
            "use `nextstop submit --address URL` with the dashboard's address."
        )
