"""The processes that torchrun or accelerate started. Each trains on a part of every batch; the first one writes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed

from adp_ros.policy.precision import choose_device

PATIENCE = timedelta(hours=6)  # the others wait while the first prepares the frames


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def add_up(self, tensors: Iterable[Tensor]) -> None:
        """In place. Not DistributedDataParallel: it doubles the gradients, and wants equally many passes."""
        if self.size > 1:
            for pending in [distributed.all_reduce(tensor, async_op=True) for tensor in tensors]:
                pending.wait()

    def total(self, *values: float) -> list[float]:
        """Also makes each process wait for the others."""
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        self.add_up([tensor])
        return tensor.tolist()


@contextmanager
def joined(compute: str) -> Iterator[ProcessGroup]:
    device = choose_device(compute)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ProcessGroup(device)
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    distributed.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=PATIENCE)
    yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    # Neither of these after an error, when they could wait for ever.
    distributed.barrier()  # a process that exits straight after a sum can abort while gloo still holds the tensor
    distributed.destroy_process_group()
