"""Collective operations of distributed training. In a single process, each is a no-op."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, cast

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class Ranks:
    device: torch.device
    rank: int = 0
    count: int = 1
    grouped: bool = False

    @classmethod
    def current(cls, device: torch.device) -> Self:
        """Return this process's rank in torch's process group, if one has been started."""
        if distributed.is_initialized():
            return cls(device, distributed.get_rank(), distributed.get_world_size(), True)
        return cls(device)

    def track(self, module: nn.Module) -> nn.Module:
        """Wrap `module` so that its gradients are averaged across ranks."""
        if not self.grouped:
            return module
        return DistributedDataParallel(module, gradient_as_bucket_view=True)

    def gather(self, values: Tensor | list[float]) -> Tensor:
        """Gather all ranks' values on the CPU. Shape (count, n_values). Every rank must call it."""
        own = torch.as_tensor(values, dtype=torch.float64, device=self.device)
        everyone = [own.clone() for _ in range(self.count)]
        if self.grouped:
            distributed.all_gather(everyone, own)
        return torch.stack(everyone).cpu()

    def add(self, totals: dict[str, float]) -> dict[str, float]:
        """Sum the totals of all ranks, by name. A rank may lack any of the names."""
        everyone = [totals] * self.count
        if self.grouped:
            distributed.all_gather_object(everyone, totals)
        names = dict.fromkeys(name for own in everyone for name in own)
        return {name: sum(own.get(name, 0.0) for own in everyone) for name in names}

    def broadcast[Value](self, make: Callable[[], Value]) -> Value:
        """Call `make` on rank 0 only, and return its result on every rank."""
        values = [make() if self.rank == 0 else None]
        if self.grouped:
            distributed.broadcast_object_list(values)
        return cast(Value, values[0])

    def mixed_precision(self) -> torch.autocast:
        """Use bfloat16 on a GPU that has it. Its range is float32's, so losses need no scaling."""
        enabled = self.device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        return torch.autocast(self.device.type, torch.bfloat16, enabled)
