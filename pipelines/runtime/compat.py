"""Everything that nextstop needs of Ray's private names. No other file uses any.

Each function has a test that fails when Ray changes what it relies on. Ray is imported late, so
that importing this module is free.
"""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient
    from requests import Response

LOOPBACK_NODE: dict[str, Any] = {"_node_ip_address": "127.0.0.1"}
"""The argument of `ray.init` that sets the address on which a new node listens."""


def machine_cpus() -> float:
    """How many CPUs a Ray on this machine would have, given any limit of its container."""
    from ray._private.utils import get_num_cpus

    return get_num_cpus(override_docker_cpu_warning=True)


@contextmanager
def loopback_settings_reloaded() -> Iterator[None]:
    """Make Ray read the environment again. It does so once, and may have been imported already."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    ray_constants.ENABLE_RAY_CLUSTER = False
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = sys.platform == "linux"
        AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def without_notices() -> Iterator[None]:
    """Keep Ray from reporting lost workers on standard output, whatever `log_to_driver` says."""
    from ray._private import worker

    before, worker._worker_logs_enabled = worker._worker_logs_enabled, False
    try:
        yield
    finally:
        worker._worker_logs_enabled = before


def require_token() -> None:
    """Raise Ray's `AuthenticationError` if authentication is on and this process has no token."""
    from ray._private.authentication.authentication_token_setup import ensure_token_if_auth_enabled

    ensure_token_if_auth_enabled(create_token_if_missing=False)


def auto_address() -> str:
    """The address that Ray takes "auto" for. Raises `ConnectionError` if it knows of none."""
    from ray._private.services import get_ray_address_from_environment

    return str(get_ray_address_from_environment("auto", None))


def has_node_here(address: str, timeout_seconds: float) -> bool:
    """Whether this machine runs a node of the cluster. Raises `grpc.RpcError` if none answers."""
    from ray._private.gcs_utils import create_gcs_channel
    from ray._private.services import find_node_ids
    from ray.core.generated import gcs_service_pb2, gcs_service_pb2_grpc

    messages: Any = gcs_service_pb2
    with create_gcs_channel(address) as channel:
        service = gcs_service_pb2_grpc.NodeInfoGcsServiceStub(channel)  # type: ignore[no-untyped-call]
        reply = service.GetAllNodeInfo(messages.GetAllNodeInfoRequest(), timeout=timeout_seconds)
    here = find_node_ids()  # type: ignore[no-untyped-call]
    return any(node.node_id.hex() in here for node in reply.node_info_list)


class AutoscalerStatus(NamedTuple):
    requested: list[int]
    """The sizes of the standing requests for resources."""
    version: int
    """Of the cluster's state. It rises with each change."""
    judged_version: int
    """Of the latest state that the autoscaler has looked at."""
    is_feasible: bool
    """Whether it found that the cluster could grow to hold those requests."""


def autoscaler_status() -> AutoscalerStatus | None:
    """The connected cluster's status, or None unless it has version 2 of the autoscaler."""
    from ray.autoscaler.v2.sdk import get_cluster_resource_state
    from ray.autoscaler.v2.utils import is_autoscaler_v2
    from ray.core.generated.autoscaler_pb2 import GetClusterStatusReply  # type: ignore[attr-defined]
    from ray.experimental.internal_kv import internal_kv_get_gcs_client

    if not is_autoscaler_v2(fetch_from_server=True):
        return None
    gcs = internal_kv_get_gcs_client()  # type: ignore[no-untyped-call]
    status = GetClusterStatusReply.FromString(gcs.get_cluster_status())
    requests, answer = (
        status.cluster_resource_state.cluster_resource_constraints,
        status.autoscaling_state,
    )
    return AutoscalerStatus(
        [each.count for request in requests for each in request.resource_requests],
        get_cluster_resource_state(gcs).cluster_resource_state_version,
        answer.last_seen_cluster_resource_state_version,
        not answer.infeasible_cluster_resource_constraints,
    )


def lacked_resources(error: Exception) -> bool:
    """Whether a Ray Train run ended because the cluster had no room to start its workers."""
    from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError

    return isinstance(getattr(error, "controller_failure", None), WorkerGroupStartupTimeoutError)


def with_setup_hook(runtime_env: dict[str, Any], hook: Callable[[], None]) -> dict[str, Any]:
    """A job's runtime environment, in which each worker calls `hook` as it starts."""
    from ray._private.runtime_env.setup_hook import export_setup_func_module

    return dict(export_setup_func_module(runtime_env, f"{hook.__module__}.{hook.__name__}"))


def job_client(
    url: str,
    request: Callable[[Callable[..., Response]], Response],
    fail: Callable[[Response], NoReturn],
) -> tuple[JobSubmissionClient, str]:
    """A client of the Jobs API at `url`, and the version of Ray that runs there.

    Each HTTP request is made by `request(send)`, where `send` takes further options of `requests`.
    `fail` gets each response that the client takes for an error.
    """
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        def _do_request(self, method: str, endpoint: str, **options: Any) -> Response:
            return request(partial(super()._do_request, method, endpoint, **options))

        def _raise_error(self, r: Response) -> None:
            fail(r)

    for name in ("ray.dashboard.modules.dashboard_sdk", "ray._private.runtime_env.packaging"):
        logging.getLogger(name).setLevel(logging.WARNING)
    client = Client(url)
    return client, str(client._server_ray_version)
