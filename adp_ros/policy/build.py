"""Give a model its weights, one at a time, so that neither host nor device ever holds much more than the result."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from adp_ros.policy import memory
from adp_ros.policy.model import Model
from adp_ros.policy.precision import Precision, eight_bit_weights, quantise
from adp_ros.policy.shape import Shape


def empty_model(shape: Shape) -> Model:
    """Shapes without values."""
    with torch.device("meta"):
        return Model(shape).requires_grad_(False).eval()


def fill(model: Model, read: Callable[[str], Tensor], device: torch.device, precision: Precision) -> Model:
    """`read` gives a parameter by name. One that is already on the device in the right dtype is shared, not copied."""
    small = eight_bit_weights(model, precision)
    with memory.explained(model, device):
        for buffer_name, buffer in model.named_buffers():
            owner, _, leaf = buffer_name.rpartition(".")
            setattr(model.get_submodule(owner), leaf, buffer.to(device))
        for name in model.state_dict():
            owner, _, leaf = name.rpartition(".")
            module = model.get_submodule(owner)
            setattr(module, leaf, nn.Parameter(read(name).to(device, precision.dtype), requires_grad=False))
            if name in small:
                assert isinstance(module, nn.Linear)
                quantise(module, precision)
    return model
