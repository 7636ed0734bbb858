"""The processes that torchrun or accelerate started. Each trains on a part of every batch; the main one writes."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

import torch
from torch import Tensor, distributed

from adp_ros.policy.precision import choose_device

TIMEOUT = timedelta(hours=6)  # the others wait while the main one prepares the frames


@dataclass(frozen=True)
class ProcessGroup:
    device: torch.device
    rank: int = 0
    size: int = 1

    @property
    def is_main(self) -> bool:
        return self.rank == 0

    def all_reduce(self, tensors: Iterable[Tensor]) -> None:
        """Replace each tensor with its sum over all processes.

        DistributedDataParallel would keep a second copy of the gradients, and need equally many passes in each process.
        """
        if self.size > 1:
            requests = [distributed.all_reduce(tensor, async_op=True) for tensor in tensors]
            for request in requests:
                request.wait()

    def sum(self, *values: float) -> list[float]:
        """Each value's sum over all processes."""
        tensor = torch.tensor(values, dtype=torch.float64, device=self.device)
        self.all_reduce([tensor])
        return tensor.tolist()

    def barrier(self) -> None:
        """Wait until every process has come this far."""
        self.sum(0)


@contextmanager
def join_process_group(compute: str) -> Iterator[ProcessGroup]:
    """Both launchers describe the group in the same environment variables. Without them, this process is alone."""
    device = choose_device(compute)
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield ProcessGroup(device)
        return
    if device.type == "cuda":
        device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    backend = "nccl" if device.type == "cuda" else "gloo"
    distributed.init_process_group(backend, timeout=TIMEOUT)
    yield ProcessGroup(device, distributed.get_rank(), distributed.get_world_size())
    # These are skipped after an error, when they could wait for ever.
    distributed.barrier()  # a process that exits straight after a sum can abort while gloo still holds the tensor
    distributed.destroy_process_group()
