"""Where work runs: in this process, on a private Ray on loopback, or on an existing cluster."""

import logging
import os
import secrets
import shutil
import site
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, chdir, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import psutil

import nextstop
from nextstop.errors import InputError, NextstopError
from nextstop.pipelines.runtime.joining import check_joinable, token_refused
from nextstop.pipelines.runtime.logging import init_quietly, without_rays_notices
from nextstop.pipelines.runtime.signals import exit_on_sigterm

log = logging.getLogger("nextstop")

WORTH_RAY_SECONDS = 20.0
"""Below this much work for one core, starting Ray and its actors takes longer than it saves."""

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
        return bool(self.address) or in_job() or _ray_is_running() or seconds > WORTH_RAY_SECONDS

    def checked(self) -> Self:
        """This plan, unless it is sure to fail: better now than after reading and fitting."""
        if self.workers == 0:
            return self
        if self.address or in_job() or _ray_is_running():
            with connect(self):
                _check_room(self, cpus_each=1.0)
        elif self.workers and self.workers > 1:
            from ray._private.utils import get_num_cpus

            if self.workers > (cpus := get_num_cpus(override_docker_cpu_warning=True)):
                raise InputError(
                    f"cannot place {self.workers} worker(s) with 1 CPU each: this machine has "
                    f"{cpus:g} CPUs. Use --workers {cpus:g}, or a cluster."
                )
        return self


@contextmanager
def connect(compute: Compute, dashboard: bool = False) -> Iterator[None]:
    """Ray, for the length of the block. A Ray that is already running is used and left running."""
    if _ray_is_running():
        yield
    elif compute.address or in_job():
        with _existing_cluster(compute.address):
            yield
    else:
        with private_cluster(dashboard=dashboard):
            yield


def placeable_workers(compute: Compute, cpus_each: float = 1.0) -> int:
    """How many workers to start on the connected cluster: those asked for, or all that fit.

    A cluster that autoscales is first grown to hold them.
    """
    from nextstop.pipelines.runtime.autoscaling import grow_to, room_for

    needs = _needs(compute, cpus_each)
    if not _check_room(compute, cpus_each):
        grow_to(compute.workers or 1, needs)
    return compute.workers or room_for(needs)


def in_job() -> bool:
    """Whether this process is the entry point of a job from Ray's Jobs API."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def shipping(*folders: Path) -> dict[str, Any]:
    """The runtime environment that takes this package, and `folders`, to every node.

    Not as a `working_dir`: nodes that share a disk unpack that over each other's processes.
    """
    package = Path(nextstop.__file__).parent
    return {"py_modules": list(map(str, (package, *folders))), "excludes": ["__pycache__"]}


@contextmanager
def private_cluster(cpus: int | None = None, dashboard: bool = False) -> Iterator[None]:
    """A Ray of this run's own, which contacts and listens on loopback only."""
    with exit_on_sigterm(), loopback_environment() as folder, ExitStack() as stack:
        stack.enter_context(without_rays_notices())
        stack.callback(_shut_down, folder)
        with environment(_stand_in_home(folder)):
            init_quietly(
                address="local",
                num_cpus=cpus,
                include_dashboard=dashboard,
                dashboard_host="127.0.0.1",
                _node_ip_address="127.0.0.1",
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


def _stand_in_home(folder: Path) -> dict[str, str]:
    """`folder` as HOME, with the user's packages, compiled kernels and cloud logins in reach.

    A runtime environment could give workers the real one, but Ray would then start each through a
    second interpreter, and leave unused those that it starts in advance.
    """
    home = Path(os.path.expanduser("~"))
    for logins in (".aws", ".config"):
        (folder / logins).symlink_to(home / logins)
    return {
        "HOME": str(folder),
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(home / ".cache"),
    }


@contextmanager
def _reloaded_ray_settings() -> Iterator[None]:
    """Ray reads these once a process, and the caller may have imported it before we set them."""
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


def _needs(compute: Compute, cpus_each: float) -> dict[str, float]:
    return {"CPU": cpus_each} | ({"GPU": 1.0} if compute.gpu else {})


def _check_room(compute: Compute, cpus_each: float) -> bool:
    """Whether the workers fit now. An error if they never could."""
    import ray

    from nextstop.pipelines.runtime.autoscaling import could_grow_to, room_for

    needs, wanted = _needs(compute, cpus_each), compute.workers or 1
    if (room := room_for(needs)) >= wanted or could_grow_to(wanted, needs):
        return room >= wanted
    cpus, gpus = (ray.cluster_resources().get(kind, 0) for kind in ("CPU", "GPU"))
    mend = f"Use --workers {room}" if room else "Leave out --gpu" if compute.gpu else "Add a node"
    raise InputError(
        f"cannot place {wanted} worker(s) with {cpus_each:g} CPU{' and a GPU' * compute.gpu} each: "
        f"the cluster has {cpus:g} CPUs and {gpus:g} GPUs, and cannot grow to hold them. "
        f"{mend}, or use a larger cluster."
    )


@contextmanager
def _existing_cluster(address: str | None) -> Iterator[None]:
    """The cluster at `address`, or the one that runs this job and already has our code."""
    if address and address != "auto":
        check_joinable(address)
    import ray

    with exit_on_sigterm(), without_rays_notices(), ExitStack() as stack:
        stack.callback(ray.shutdown)
        try:
            # Ray puts the driver's current folder first on the workers' path, where they would
            # import whatever checkout their node has.
            with tempfile.TemporaryDirectory(prefix="nextstop-") as empty, chdir(empty):
                init_quietly(address=address, runtime_env=None if in_job() else shipping())
        except ray.exceptions.AuthenticationError:
            raise token_refused(address or "auto") from None
        except (ConnectionError, RuntimeError) as error:
            raise InputError(f"cannot join the cluster at {address or 'auto'}: {error}") from error
        yield


def _shut_down(folder: Path) -> None:
    """Stop Ray, and wait for every process of it: workers and agents outlive `ray.shutdown`."""
    import ray
    from ray._private.worker import _global_node as node

    if node is not None:
        # Nothing is left to save, and asking nicely takes over a second.
        kill = node.kill_all_processes
        vars(node)["kill_all_processes"] = lambda **how: kill(**how | {"allow_graceful": False})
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
