"""Matrices stored in 4 bits, and the two ways to round one.

Each group of neighbouring weights in a row shares a grid of 16 levels: weight = (level - zero) * scale.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from adp_ros.policy.linear import linear

BITS = 4
TOP_LEVEL = 2**BITS - 1
MAX_GROUP = 128
ROWS_AT_ONCE = 1024  # which bounds the memory that rounding takes
COLUMNS_AT_ONCE = 128
DAMPING = 0.01  # of the inputs' mean square, so that directions which the samples lack still count
SHRINKS = (1.0, 0.95, 0.9, 0.85, 0.8, 0.75)  # of a group's range, since clipping a few weights refines the others


class Int4Matrix(NamedTuple):
    levels: Tensor  # (rows, groups, group size / 2) uint8: a group's first half in the low bits, its second in the high
    scales: Tensor  # (rows, groups, 1) bfloat16
    zeros: Tensor  # (rows, groups, 1) uint8


class Int4Linear(nn.Module):
    """Unpacks its matrix for each product. torch's own 4-bit kernels are made for a few rows, and we have hundreds."""

    levels: Tensor
    scales: Tensor
    zeros: Tensor

    def __init__(self, matrix: Int4Matrix) -> None:
        super().__init__()
        _, groups, half_group = matrix.levels.shape
        self.in_features = groups * half_group * 2
        for name, tensor in matrix._asdict().items():
            self.register_buffer(name, tensor)

    @property
    def weight(self) -> Tensor:
        """Only element-wise steps, which the compiler makes one kernel."""
        shifts = torch.arange(0, 2 * BITS, BITS, dtype=torch.uint8, device=self.levels.device)
        levels = (self.levels[:, :, None] >> shifts[:, None]).bitwise_and_(TOP_LEVEL).flatten(2)
        dtype = self.scales.dtype
        return levels.to(dtype).sub_(self.zeros.to(dtype)).mul_(self.scales).flatten(1)

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight)


def group_size(columns: int) -> int:
    return math.gcd(columns, MAX_GROUP)


def empty_matrix(rows: int, columns: int, device: torch.device | str) -> Int4Matrix:
    size = group_size(columns)
    groups = columns // size
    return Int4Matrix(
        torch.empty(rows, groups, size // 2, dtype=torch.uint8, device=device),
        torch.empty(rows, groups, 1, dtype=torch.bfloat16, device=device),
        torch.empty(rows, groups, 1, dtype=torch.uint8, device=device),
    )


def round_to_nearest(weight: Tensor) -> Int4Matrix:
    """Needs no data."""
    rows, columns = weight.shape
    matrix = empty_matrix(rows, columns, weight.device)
    for first in range(0, rows, ROWS_AT_ONCE):
        block = slice(first, first + ROWS_AT_ONCE)
        groups = _grouped(weight[block].float())
        scales, zeros = _grids(groups, shrink=1.0)
        for whole, part in zip(matrix, _pack(_nearest(groups, scales, zeros), scales, zeros), strict=True):
            whole[block] = part
    return matrix


def round_for_inputs(weight: Tensor, moments: Tensor) -> Int4Matrix:
    """GPTQ (Frantar et al., arXiv 2210.17323), for inputs x whose sum of x^T x is `moments`.

    Columns are rounded one by one, those with the largest inputs first. The columns that are still to be rounded are
    moved so that they make up for each error, as far as their inputs go together with the rounded column's.
    """
    size = group_size(weight.shape[1])
    importance = moments.diagonal()
    scales, zeros = _best_grids(_grouped(weight.float()), _grouped(importance[None]))
    order = importance.argsort(descending=True)
    spread = _error_spread(moments[order][:, order])

    columns = weight.T[order].float()
    levels = torch.empty(columns.shape, dtype=torch.uint8, device=weight.device)
    column_indices = order.tolist()
    for first in range(0, len(columns), COLUMNS_AT_ONCE):
        end = min(first + COLUMNS_AT_ONCE, len(columns))
        errors = torch.empty_like(columns[first:end])
        for i in range(first, end):
            group = column_indices[i] // size
            scale = scales[:, group, 0]
            zero = zeros[:, group, 0]
            level = _nearest(columns[i], scale, zero)
            levels[column_indices[i]] = level
            error = (columns[i] - (level - zero) * scale) / spread[i, i]
            columns[i + 1 : end].addr_(spread[i, i + 1 : end], error, alpha=-1)
            errors[i - first] = error
        columns[end:].addmm_(spread[first:end, end:].T, errors, alpha=-1)  # the later blocks catch up in one product
    return _pack(_grouped(levels.T), scales, zeros)


def _error_spread(moments: Tensor) -> Tensor:
    """Row i says how column i's error moves each later column: the upper Cholesky factor of the inverse moments."""
    moments /= moments.diagonal().mean().clamp(min=torch.finfo(moments.dtype).tiny)
    moments.diagonal().add_(DAMPING)
    inverse = torch.cholesky_inverse(torch.linalg.cholesky(moments))
    factor: Tensor = torch.linalg.cholesky(inverse, upper=True)
    return factor


def _best_grids(groups: Tensor, importance: Tensor) -> tuple[Tensor, Tensor]:
    """For each group, the shrink with the least squared error, weighted by the size of each column's inputs."""
    errors = []
    for shrink in SHRINKS:
        scales, zeros = _grids(groups, shrink)
        error = _nearest(groups, scales, zeros).sub_(zeros).mul_(scales).sub_(groups)
        errors.append(error.square_().mul_(importance).sum(dim=-1, keepdim=True))
    best = torch.stack(errors).argmin(dim=0)
    return _grids(groups, groups.new_tensor(SHRINKS)[best])


def _grids(groups: Tensor, shrink: Tensor | float) -> tuple[Tensor, Tensor]:
    """Each group's scale and zero, in float32, but with values that are stored exactly."""
    low = groups.amin(dim=-1, keepdim=True).clamp(max=0) * shrink
    high = groups.amax(dim=-1, keepdim=True).clamp(min=0) * shrink
    scales = ((high - low) / TOP_LEVEL).clamp(min=torch.finfo(torch.bfloat16).tiny).bfloat16().float()
    zeros = (-low / scales).round().clamp(0, TOP_LEVEL)
    return scales, zeros


def _nearest(values: Tensor, scales: Tensor, zeros: Tensor) -> Tensor:
    return (values / scales).round_().add_(zeros).clamp_(0, TOP_LEVEL)


def _grouped(weight: Tensor) -> Tensor:
    return weight.unflatten(1, (-1, group_size(weight.shape[1])))


def _pack(levels: Tensor, scales: Tensor, zeros: Tensor) -> Int4Matrix:
    first_half, second_half = levels.to(torch.uint8).chunk(2, dim=-1)
    packed = first_half | second_half << BITS
    return Int4Matrix(packed.contiguous(), scales.bfloat16(), zeros.to(torch.uint8))
