"""Where work runs: in this process, on a private Ray on loopback, or on an existing cluster."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import nextstop
from nextstop.errors import InputError
from nextstop.pipelines.runtime import compat
from nextstop.pipelines.runtime.joining import check_joinable, token_refused
from nextstop.pipelines.runtime.logging import init_quietly
from nextstop.pipelines.runtime.loopback import private_cluster
from nextstop.pipelines.runtime.signals import exit_on_sigterm
from nextstop.pipelines.runtime.temporary import temporary_folder

WORTH_RAY_SECONDS = 20.0
"""Below this much work for one core, starting Ray and its actors takes longer than it saves."""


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

    @property
    def needs(self) -> dict[str, float]:
        """One worker's resources."""
        return {"CPU": 1.0} | ({"GPU": 1.0} if self.gpu else {})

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
                _check_room(self)
        elif (self.workers or 0) > 1 and (self.workers or 0) > (cpus := compat.machine_cpus()):
            raise InputError(
                f"cannot place {self.workers} worker(s) with 1 CPU each: this machine has "
                f"{cpus:g} CPUs. Use --workers {cpus:g}, or a cluster."
            )
        return self


@contextmanager
def connect(compute: Compute) -> Iterator[None]:
    """Ray, for the length of the block. A Ray that is already running is used and left running."""
    if _ray_is_running():
        yield
    elif compute.address or in_job():
        with _existing_cluster(compute.address):
            yield
    else:
        with private_cluster():
            yield


def placeable_workers(compute: Compute) -> int:
    """How many workers to start on the connected cluster: those asked for, or all that fit.

    A cluster that autoscales is first grown to hold them. If other jobs hold it, this waits until
    one worker can start, and the rest start as they can.
    """
    from nextstop.pipelines.runtime.autoscaling import room_for, wait_for_workers

    if not _check_room(compute):
        wait_for_workers(compute.workers or 1, compute.needs, free=False)
    wait_for_workers(1, compute.needs)
    return compute.workers or room_for(compute.needs)


def in_job() -> bool:
    """Whether this process is the entry point of a job from Ray's Jobs API."""
    return "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ


def shipping(*folders: Path) -> dict[str, Any]:
    """The runtime environment that takes this package, and `folders`, to every node.

    Not as a `working_dir`: nodes that share a disk unpack that over each other's processes.
    """
    package = Path(nextstop.__file__).parent
    return {"py_modules": list(map(str, (package, *folders))), "excludes": ["__pycache__"]}


def _check_room(compute: Compute) -> bool:
    """Whether the workers fit now. An error if they never could."""
    import ray

    from nextstop.pipelines.runtime.autoscaling import could_grow_to, room_for, wait_minutes

    wait_minutes()  # A mistake in it should not wait until the data has been read.
    needs, wanted = compute.needs, compute.workers or 1
    if (room := room_for(needs)) >= wanted or could_grow_to(wanted, needs):
        return room >= wanted
    cpus, gpus = (ray.cluster_resources().get(kind, 0) for kind in ("CPU", "GPU"))
    remedy = f"Use --workers {room}" if room else "Leave out --gpu" if compute.gpu else "Add a node"
    raise InputError(
        f"cannot place {wanted} worker(s) with 1 CPU{' and a GPU' * compute.gpu} each: "
        f"the cluster has {cpus:g} CPUs and {gpus:g} GPUs, and cannot grow to hold them. "
        f"{remedy}, or use a larger cluster."
    )


@contextmanager
def _existing_cluster(address: str | None) -> Iterator[None]:
    """The cluster at `address`, or the one that runs this job and already has our code."""
    if address:
        check_joinable(address)
    import ray

    with exit_on_sigterm(), compat.without_notices(), ExitStack() as stack:
        stack.callback(ray.shutdown)
        try:
            # Ray puts the driver's current folder first on the workers' path, where they would
            # import whatever checkout their node has.
            with temporary_folder() as empty, chdir(empty):
                init_quietly(address=address, runtime_env=None if in_job() else shipping())
        except ray.exceptions.AuthenticationError:
            raise token_refused(address or "auto") from None
        except (ConnectionError, RuntimeError) as error:
            raise InputError(f"cannot join the cluster at {address or 'auto'}: {error}") from error
        yield


def _ray_is_running() -> bool:
    return "ray" in sys.modules and sys.modules["ray"].is_initialized()
