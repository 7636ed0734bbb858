"""What this machine is, the most it can do, and how much memory we took."""

import resource
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import torch

from adp_ros.policy.linear import linear

COPY_BYTES = 1 << 28  # larger than any cache
TRIALS = 10
GPU_REPEATS = 20  # in one trial: enough to hide the wait for the result


def describe(device: torch.device) -> dict[str, Any]:
    cpu = torch.cpu.get_capabilities()["cpu_name"]
    return {
        "device": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
        "cpu": cpu,
        "threads": torch.get_num_threads(),
        "torch": torch.__version__,
        "transformers": version("transformers"),
    }


def ceilings(device: torch.device, dtype: torch.dtype) -> dict[str, float]:
    """The best rates seen for a large product and a large copy, on random values, which run slower than zeros."""
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(side, side, dtype=dtype, device=device)
    source = matrix.flatten().repeat(COPY_BYTES // matrix.nbytes + 1)
    target = torch.empty_like(source)
    return {
        "tflop_s": 2 * side**3 / _best_s(lambda: linear(matrix, matrix), device) / 1e12,
        "gb_s": 2 * source.nbytes / _best_s(lambda: target.copy_(source), device) / 1e9,
    }


def peak_memory_gb(device: torch.device) -> dict[str, float]:
    """Of the host since the process began; of a GPU since `forget_peak`."""
    peaks = {"host": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9}
    if device.type == "cuda":
        peaks["gpu"] = torch.cuda.max_memory_allocated(device) / 1e9
    return peaks


def forget_peak(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)


def _best_s(work: Callable[[], torch.Tensor], device: torch.device) -> float:
    repeats = GPU_REPEATS if device.type == "cuda" else 1
    times_s = []
    for _ in range(TRIALS):
        started_s = time.perf_counter()
        for _ in range(repeats):
            result = work()
        result.flatten()[0].item()  # waits for the device
        times_s.append((time.perf_counter() - started_s) / repeats)
    return min(times_s)
