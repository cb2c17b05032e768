"""Where work runs: in this process, on a private Ray on loopback, or on an existing cluster."""

import logging
import os
import secrets
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import psutil

import nextstop
from nextstop.errors import InputError, NextstopError

log = logging.getLogger("nextstop")

WORTH_RAY_SECONDS = 20.0
"""Below this much work for one core, starting Ray and its actors takes longer than it saves."""
CONNECT_SECONDS = 5.0

LOOPBACK_SETTINGS = {
    # Otherwise Ray learns its address from a socket toward 8.8.8.8, and listens on that address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "disabled",
    # Other accounts on this machine can reach loopback too.
    "RAY_AUTH_MODE": "token",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "NCCL_SOCKET_IFNAME": "lo",
}


@dataclass(frozen=True)
class Compute:
    """The user's choice of where to run."""

    workers: int | None = None
    """How many Ray workers. 0 stays in this process, and None chooses by the size of the job."""
    address: str | None = None
    """The `host:port` of an existing cluster's head node."""
    gpu: bool = False
    """Whether each worker has a GPU."""

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 0:
            raise InputError(f"--workers is {self.workers}. Give 0 or more.")
        if self.workers == 0 and self.address:
            raise InputError("--workers 0 stays in this process, so it cannot use --address.")

    def uses_ray(self, seconds: float) -> bool:
        """Whether a job of this many core-seconds goes to Ray."""
        if self.workers is not None:
            return self.workers > 0
        return bool(self.address) or _in_job() or _ray_is_running() or seconds > WORTH_RAY_SECONDS


@contextmanager
def connect(compute: Compute, dashboard: bool = False) -> Iterator[None]:
    """Ray, for the length of the block. A Ray that is already running is used and left running."""
    if _ray_is_running():
        yield
    elif compute.address or _in_job():
        with _existing_cluster(compute.address):
            yield
    else:
        with private_cluster(dashboard=dashboard):
            yield


def placeable_workers(compute: Compute, cpus_each: float = 1.0) -> int:
    """How many workers to start on the connected cluster: those asked for, or all that fit."""
    import ray

    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    room = sum(
        int(min(node.get("CPU", 0) / cpus_each, node.get("GPU", 0) if compute.gpu else 1 << 30))
        for node in nodes
    )
    wanted = compute.workers or max(room, 1)
    if wanted > room:
        cpus, gpus = (sum(node.get(kind, 0) for node in nodes) for kind in ("CPU", "GPU"))
        needs = f"{cpus_each:g} CPU" + (" and a GPU" if compute.gpu else "")
        mend = "Leave out --gpu" if compute.gpu and not gpus else f"Use --workers {room}"
        raise InputError(
            f"cannot place {wanted} worker(s) with {needs} each: the cluster has {cpus:g} CPUs "
            f"and {gpus:g} GPUs. {mend}, or use a larger cluster."
        )
    return wanted


@contextmanager
def private_cluster(cpus: int | None = None, dashboard: bool = False) -> Iterator[None]:
    """A Ray of this run's own, which contacts and listens on loopback only."""
    with loopback_environment() as folder, ExitStack() as stack:
        stack.callback(_shut_down, folder)
        home = {"HOME": str(Path.home())}
        with environment({"HOME": str(folder)}):
            _init_quietly(
                address="local",
                num_cpus=cpus,
                include_dashboard=dashboard,
                dashboard_host="127.0.0.1",
                _node_ip_address="127.0.0.1",
                runtime_env={"env_vars": home},
            )
        yield


@contextmanager
def loopback_environment() -> Iterator[Path]:
    """The environment of a loopback-only Ray, and the folder that is its `HOME` at start-up.

    The folder also holds Ray's logs, and is kept only after an unexpected error.
    """
    # Under /tmp, whatever TMPDIR says: socket paths are limited to 107 bytes.
    folder = Path(tempfile.mkdtemp(prefix="nextstop-", dir="/tmp"))
    # Without this file in its home, Ray queries cloud metadata addresses even with statistics off.
    (folder / "ray_bootstrap_config.yaml").write_text("{}")
    own = {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_TMPDIR": str(folder)}
    keep_logs = False
    try:
        with environment(LOOPBACK_SETTINGS | own), _reloaded_ray_settings():
            yield folder
    except Exception as error:
        if keep_logs := not isinstance(error, NextstopError | OSError):
            log.error("Ray's logs are in %s/ray/session_latest/logs", folder)
        raise
    finally:
        if not keep_logs:
            shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def environment(values: Mapping[str, str]) -> Iterator[None]:
    """These environment variables, for the length of the block."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextmanager
def _reloaded_ray_settings() -> Iterator[None]:
    """Ray reads these once a process, and the caller may have imported it before we set them."""
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader, Config

    ray_constants.ENABLE_RAY_CLUSTER = False
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
    try:
        yield
    finally:
        ray_constants.ENABLE_RAY_CLUSTER = sys.platform == "linux"
        AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def _existing_cluster(address: str | None) -> Iterator[None]:
    """The cluster at `address`, or the one that runs this job and already has our code."""
    if address and address != "auto":
        _check_reachable(address)
    import ray

    code = None if _in_job() else {"py_modules": [str(Path(nextstop.__file__).parent)]}
    try:
        _init_quietly(address=address, runtime_env=code)
    except (ConnectionError, RuntimeError, ray.exceptions.AuthenticationError) as error:
        raise InputError(f"cannot join the cluster at {address}: {error}") from error
    try:
        yield
    finally:
        ray.shutdown()


def _check_reachable(address: str) -> None:
    """Ray itself retries a dead address for minutes."""
    if "://" in address:
        raise InputError(
            f"--address {address} is a URL. Give the head node's host:port (6379 by default) from "
            "a node of the cluster, or use `nextstop submit --address URL` from elsewhere."
        )
    try:
        head = urlsplit(f"//{address}")
        socket.create_connection((head.hostname, head.port or 0), CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach a cluster at {address}: {error}.") from error


def _init_quietly(**options: Any) -> None:
    """`ray.init`, with Ray's messages left in its log files."""
    import ray

    # Ray's core prints at level "error" about every Ray Data actor pool, though nothing is wrong.
    with environment({"RAY_BACKEND_LOG_LEVEL": os.environ.get("RAY_BACKEND_LOG_LEVEL", "fatal")}):
        ray.init(log_to_driver=False, logging_level=logging.ERROR, **options)


def _shut_down(folder: Path) -> None:
    """Stop Ray, and wait for every process of it: workers and agents outlive `ray.shutdown`."""
    import ray

    started = []
    for process in psutil.Process().children():
        with suppress(psutil.Error):
            if str(folder) in " ".join(process.cmdline()):
                started += [process, *process.children(recursive=True)]
    try:
        ray.shutdown()
    finally:
        for process in started:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(started, timeout=5)


def _ray_is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()


def _in_job() -> bool:
    """Whether this process is the entry point of a job from Ray's Jobs API."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ
