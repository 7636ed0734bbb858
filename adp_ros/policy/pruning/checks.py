"""Hold a pruning method to its interface. Nothing here reads a tensor's values, so all of it may run in a capture."""

import copy
import inspect
from collections import Counter
from collections.abc import Hashable, MutableMapping, MutableSequence, MutableSet, Sequence

import numpy as np
import torch
from torch import Tensor

from adp_ros.errors import AdpError
from adp_ros.policy.pruning.interface import PruningCall, PruningMethod

StateLayout = frozenset[tuple[str, Hashable]]  # each attribute's name, with a tensor's shape and dtype or a constant

CONSTANT_TYPES = (type(None), bool, int, float, str, torch.dtype, torch.device)
MUTABLE_TYPES = (Tensor, np.ndarray, MutableSequence, MutableMapping, MutableSet)
STATIC_CURE = "Keep its state in tensors that start() makes on model.device, or set static_shapes = False."


def check_no_shared_state(method_class: type[PruningMethod]) -> None:
    for name, value in inspect.getmembers(method_class):
        if not name.startswith("__") and isinstance(value, MUTABLE_TYPES):
            raise AdpError(
                f"{method_class.__name__}.{name} is a {type(value).__name__} that belongs to the class, so all "
                f"episodes and clients would share it. Set self.{name} in start(), or use a tuple for a constant."
            )


def select_checked(method: PruningMethod, call: PruningCall) -> Tensor:
    """The method's answer, in ascending order. `check_indices` checks its values once they are on the host."""
    answer = method.select(call)
    name = type(method).__name__
    if not isinstance(answer, Tensor):
        raise AdpError(f"{name}.select returned a {type(answer).__name__}. Return a tensor of token indices.")
    most = sum(call.quotas)
    fewest = most if method.static_shapes else 1
    if answer.dtype != torch.int64 or answer.ndim != 1 or not fewest <= len(answer) <= most:
        count = f"exactly {most}" if method.static_shapes else f"1 to {most}"
        raise AdpError(
            f"{name}.select returned {answer.dtype} of shape {tuple(answer.shape)}. "
            f"Return an int64 vector of {count} token indices, as call.best(scores) does."
        )
    return answer.to(call.visual.device).sort().values


def check_indices(method: PruningMethod, kept: Sequence[int], tokens: int) -> None:
    name = type(method).__name__
    for index, count in Counter(kept).items():
        if not 0 <= index < tokens:
            raise AdpError(f"{name}.select returned the index {index}. Return indices from 0 to {tokens - 1}.")
        if count > 1:
            raise AdpError(f"{name}.select returned the index {index} {count} times. Return each token at most once.")


def state_layout(method: PruningMethod, device: torch.device) -> StateLayout | None:
    """All that a CUDA graph would fix of the method's state. None if its shapes are not static."""
    if not method.static_shapes:
        return None
    layout: dict[str, Hashable] = {}
    for name, value in vars(method).items():
        if isinstance(value, Tensor) and value.device == device:
            layout[name] = (value.shape, value.dtype)
        elif _is_constant(value):
            layout[name] = value
        else:
            kind = f"tensor on {value.device}" if isinstance(value, Tensor) else type(value).__name__
            raise AdpError(
                f"{type(method).__name__} declares static shapes, but its `{name}` is a {kind}, "
                f"which a CUDA graph cannot update. {STATIC_CURE}"
            )
    return frozenset(layout.items())


def check_layout_kept(method: PruningMethod, before: StateLayout | None, device: torch.device) -> None:
    """On every device, so that a method that works on a laptop is not frozen on a GPU."""
    after = state_layout(method, device)
    if before is None or after is None or after == before:
        return
    changed = min(name for name, _ in before ^ after)
    old = dict(before).get(changed, "nothing")
    new = dict(after).get(changed, "nothing")
    raise AdpError(
        f"{type(method).__name__} declares static shapes, but a call changed its `{changed}` from {old} to {new}, "
        f"which a CUDA graph would not repeat. {STATIC_CURE}"
    )


def state_tensors(method: PruningMethod) -> dict[str, Tensor]:
    return {name: value for name, value in vars(method).items() if isinstance(value, Tensor)}


def scratch_copy(method: PruningMethod) -> PruningMethod:
    """Of a method with static shapes, for a pass that must leave no trace in its state."""
    scratch = copy.copy(method)
    for name, tensor in state_tensors(method).items():
        setattr(scratch, name, tensor.clone())
    return scratch


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple):
        return all(_is_constant(item) for item in value)
    return isinstance(value, CONSTANT_TYPES)
