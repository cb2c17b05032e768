"""What a Ray Train worker runs: the one training loop, on its own share of the users."""

import os
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import ray
import ray.train
import ray.train.torch
import safetensors.torch
from ray.train.backend import Backend
from ray.util.queue import Queue
from torch import distributed

from nextstop.data.io.storage import Location
from nextstop.models.training import DivergedError, Observer, TrainingPlan, run_plan


@dataclass(frozen=True)
class TrainJob:
    shares: list[ray.ObjectRef[TrainingPlan]]
    """One for each rank. A worker fetches only its own."""
    folder: Location | None
    events: Queue | None
    """Where rank 0 tells the driver of its progress: a method of `Observer`, and its argument."""

    def __call__(self) -> dict[str, bytes] | DivergedError:
        """Each lesson's weights as safetensors, since Ray Train refuses to return tensors."""
        rank = ray.train.get_context().get_world_rank()
        plan, relay = ray.get(self.shares[rank]), _Relay(None if rank else self.events)
        try:
            weights = run_plan(plan, ray.train.torch.get_device(), self.folder, relay)
        except DivergedError as error:
            # Returned and not raised: Ray would start the run again, and it would end alike.
            return error
        return {name: safetensors.torch.save(state) for name, state in weights.items()}


@dataclass(frozen=True)
class _Relay(Observer):
    events: Queue | None

    def advanced(self, epochs: float) -> None:
        if self.events is not None:
            self.events.put_nowait(("advanced", epochs))

    def finished_epoch(self, measures: dict[str, float]) -> None:
        if self.events is not None:
            self.events.put_nowait(("finished_epoch", measures))


@dataclass
class ClusterConfig(ray.train.torch.TorchConfig):
    """Ranks that reach each other on the network that Ray uses.

    gloo would listen on the address of the host's name, which on Debian and Ubuntu is loopback.
    """

    @property
    def backend_cls(self) -> type[Backend]:
        return _ClusterBackend


class _ClusterBackend(ray.train.torch.TorchConfig().backend_cls):  # type: ignore[misc]
    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        worker_group.execute(_choose_interface)
        super().on_start(worker_group, backend_config)


def _choose_interface() -> None:
    """Give gloo the interface that has this node's address, unless the operator has chosen one."""
    node = ray.util.get_node_ip_address()  # type: ignore[no-untyped-call]
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == node for each in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)


@dataclass
class OneMachineConfig(ray.train.torch.TorchConfig):
    """Ranks that find each other through a file in `folder`.

    torch's usual way is a server that listens on every interface, and asks DNS for host names.
    """

    folder: str = ""

    @property
    def backend_cls(self) -> type[Backend]:
        return _OneMachineBackend


class _OneMachineBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        # A new file for each start, since workers that were killed leave theirs behind.
        file = Path(backend_config.folder, uuid.uuid4().hex)
        worker_group.execute(_join_group, backend_config.backend, file.as_uri())


def _join_group(backend: str, meeting_place: str) -> None:
    context = ray.train.get_context()
    rank, ranks = context.get_world_rank(), context.get_world_size()
    distributed.init_process_group(backend, meeting_place, rank=rank, world_size=ranks)
