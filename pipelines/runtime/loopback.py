"""A Ray of the run's own, which contacts and listens on loopback only."""

import logging
import os
import secrets
import site
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from nextstop.errors import NextstopError
from nextstop.pipelines.runtime import compat
from nextstop.pipelines.runtime.logging import init_quietly
from nextstop.pipelines.runtime.signals import exit_on_sigterm
from nextstop.pipelines.runtime.temporary import end_processes, keep, temporary_folder

log = logging.getLogger("nextstop")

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
WORKER_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 28)}
"""glibc then reuses one partition's memory for the next, which saves a third of a stage's time."""


@contextmanager
def private_cluster(cpus: int | None = None) -> Iterator[None]:
    """Start Ray for the length of the block, and leave no process or file of it behind."""
    with exit_on_sigterm(), loopback_environment() as folder, ExitStack() as stack:
        stack.enter_context(compat.without_notices())
        stack.callback(_shut_down, folder)
        with environment(WORKER_MEMORY | _stand_in_home(folder)):
            init_quietly(
                address="local",
                num_cpus=cpus,
                include_dashboard=False,
                **compat.LOOPBACK_NODE,
            )
        yield


@contextmanager
def loopback_environment() -> Iterator[Path]:
    """The environment of a loopback-only Ray, and the folder that is its `HOME` at start-up.

    The folder also holds Ray's logs, and is kept only after an unexpected error.
    """
    # Under /tmp, whatever TMPDIR says: socket paths are limited to 107 bytes.
    with temporary_folder("/tmp") as folder:
        # Without this file at home, Ray queries cloud metadata addresses even with statistics off.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        own = {"RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_TMPDIR": str(folder)}
        try:
            with environment(LOOPBACK_SETTINGS | own), compat.loopback_settings_reloaded():
                yield folder
        except Exception as error:
            if not isinstance(error, NextstopError | OSError):
                keep(folder)
                log.error("Ray's logs are in %s/ray/session_latest/logs", folder)
            raise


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
        # Ray's processes are found by their HOME, which their titles would otherwise overwrite.
        "SPT_NOENV": "1",
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(home / ".cache"),
    }


def _shut_down(folder: Path) -> None:
    """Stop Ray, and wait for every process of it: workers and agents outlive `ray.shutdown`."""
    import ray

    try:
        ray.shutdown()
    finally:
        end_processes(folder)
