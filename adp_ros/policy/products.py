"""Compute each of Llama's matrix products in the way that is fastest on this device, found by timing.

cuBLAS chooses a kernel from a product's sizes, and at some row counts it chooses a slow one. Each row of a product
depends on that row of the input alone, so extra rows change the kernel but not the result. Attention gets none.
"""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

Way = Callable[[Tensor, Tensor], Tensor]  # (rows, inputs) and (outputs, inputs) to (rows, outputs)

ROW_MULTIPLES = (16, 64, 128, 256)
ALIGNMENT = 8  # values in 16 bytes, which the fast kernels need
TRIALS = 3
REPEATS = 4  # in one trial, so that the wait for the device counts for less
MIN_GAIN = 0.05  # below which a difference may be noise
PLAIN = "plain"


class ProductSize(NamedTuple):
    rows: int
    inputs: int
    outputs: int
    dtype: torch.dtype
    device: torch.device


TIMES_S: dict[ProductSize, dict[str, float]] = {}  # of each way; a size is timed once in a process


@torch.library.custom_op("adp_ros::fastest_product", mutates_args=())
def fastest_product(x: Tensor, weight: Tensor) -> Tensor:
    """An operator, so that code compiled for any row count chooses for the real one. A graph records the choice."""
    rows = x.reshape(-1, x.shape[-1])
    size = ProductSize(len(rows), rows.shape[1], len(weight), x.dtype, x.device)
    candidates = ways(size)
    if size not in TIMES_S:
        TIMES_S[size] = time_ways(candidates, rows, weight)
    product = candidates[best_way(TIMES_S[size])](rows, weight)
    return product.view(*x.shape[:-1], len(weight))


@fastest_product.register_fake
def _(x: Tensor, weight: Tensor) -> Tensor:
    return x.new_empty(*x.shape[:-1], weight.shape[0])


def ways(size: ProductSize) -> dict[str, Way]:
    found: dict[str, Way] = {PLAIN: _plain}
    for multiple in ROW_MULTIPLES:
        padded_rows = math.ceil(size.rows / multiple) * multiple
        if padded_rows > size.rows:
            found[f"{padded_rows} rows"] = partial(_padded, padded_rows)
    if size.outputs % (2 * ALIGNMENT) == 0:
        found["halves"] = _in_halves
    return found


def best_way(times_s: dict[str, float]) -> str:
    fastest = min(times_s, key=lambda name: times_s[name])
    return fastest if times_s[fastest] < times_s[PLAIN] * (1 - MIN_GAIN) else PLAIN


def _plain(x: Tensor, weight: Tensor) -> Tensor:
    return x @ weight.T


def _padded(padded_rows: int, x: Tensor, weight: Tensor) -> Tensor:
    padded = x.new_empty(padded_rows, x.shape[1])  # what the extra rows hold is never read in the result
    padded[: len(x)] = x
    return (padded @ weight.T)[: len(x)]


def _in_halves(x: Tensor, weight: Tensor) -> Tensor:
    product = x.new_empty(len(x), len(weight))
    for half, half_product in zip(weight.chunk(2), product.chunk(2, dim=1), strict=True):
        torch.mm(x, half.T, out=half_product)
    return product


def time_ways(candidates: dict[str, Way], x: Tensor, weight: Tensor) -> dict[str, float]:
    """The best of a few trials, taken in turns, so that neither a first call nor a passing load decides."""
    device_module = torch.get_device_module(x.device)
    times_s = dict.fromkeys(candidates, math.inf)
    for _ in range(TRIALS):
        for name, way in candidates.items():
            device_module.synchronize(x.device)
            started_s = time.perf_counter()
            for _ in range(REPEATS):
                way(x, weight)
            device_module.synchronize(x.device)
            times_s[name] = min(times_s[name], (time.perf_counter() - started_s) / REPEATS)
    return times_s
