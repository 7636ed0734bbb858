"""Whether a model fits its device, and if not, what would."""

from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from adp_ros.errors import AdpError
from adp_ros.policy import int4
from adp_ros.policy.model import Model, empty_model
from adp_ros.policy.precision import Precision, available, rounded_weights

WORKING_SHARE = 0.1  # of the weights, for activations, graphs and the tensor that is being converted


def weight_bytes(model: Model, precision: Precision) -> int:
    """Whichever precision the model is in now."""
    shapes = empty_model(model.shape)
    rounded = rounded_weights(shapes, precision)
    total = 0
    for name, parameter in shapes.named_parameters():
        if name not in rounded:
            total += parameter.numel() * precision.dtype.itemsize
        elif precision.name == "int4":
            rows, columns = parameter.shape
            total += sum(part.nbytes for part in int4.empty_matrix(rows, columns, "meta"))
        else:
            total += parameter.numel()
    return total


def free_bytes(device: torch.device) -> int:
    if device.type != "cuda":
        return psutil.virtual_memory().available
    unclaimed_bytes, _ = torch.cuda.mem_get_info(device)
    cached_bytes = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return unclaimed_bytes + cached_bytes


def fits(model: Model, precision: Precision, device: torch.device) -> bool:
    return _working_gb(model, precision) <= free_bytes(device) / 1e9


def check_fit(model: Model, precision: Precision, device: torch.device) -> None:
    """Before loading: a host that runs out kills the process without a word."""
    if not fits(model, precision, device):
        free_gb = free_bytes(device) / 1e9
        needed_gb = _needed_gb(model, device)
        fitting = {name: gb for name, gb in needed_gb.items() if gb <= free_gb}
        cure = f"These fit: {_options(fitting)}." if fitting else f"No dtype fits: {_options(needed_gb)}."
        raise AdpError(
            f"Out of memory: the model needs {needed_gb[precision.name]:.1f} GB in {precision.name}, and {device} has "
            f"{free_gb:.1f} GB free. {cure} Closing other programs, or another compute:= device, may also do."
        )


@contextmanager
def explained(model: Model, device: torch.device) -> Iterator[None]:
    """For a GPU that fills up after all, as when another program takes its share."""
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise AdpError(
            f"Out of memory on {device}. Close other programs that use it, or choose a dtype that fits: "
            f"{_options(_needed_gb(model, device))}."
        ) from error


def _working_gb(model: Model, precision: Precision) -> float:
    return weight_bytes(model, precision) * (1 + WORKING_SHARE) / 1e9


def _needed_gb(model: Model, device: torch.device) -> dict[str, float]:
    return {precision.name: _working_gb(model, precision) for precision in available(device)}


def _options(needed_gb: dict[str, float]) -> str:
    return ", ".join(f"dtype:={name} ({gb:.1f} GB)" for name, gb in needed_gb.items())
