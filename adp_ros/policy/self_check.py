"""Compare a fast runner with the plain path, in ways that rounding does not upset.

Whole passes are not compared. A trained gripper output is nearly a step, so on a frame that gives it no clue, two
correct passes can land far apart. Each plain stage starts from the fast path's own input to that stage instead, so
that one stage's rounding is not amplified by the next.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from adp_ros.control.poses import Array
from adp_ros.policy.precision import Precision
from adp_ros.policy.pruning import PruningMethod, nearly_same
from adp_ros.policy.pruning.checks import scratch_copy, select_checked, state_tensors
from adp_ros.policy.runner import Runner

VALUES_AT_ONCE = 1 << 22  # reuse's store has too many for a small GPU to hold several float32 copies


def find_disagreement(
    runner: Runner, inputs: Sequence[Array], method: PruningMethod, precision: Precision
) -> str | None:
    """What differs by more than rounding explains, or None. The method's state is left as it is."""
    model = runner.model
    fast_method = scratch_copy(method)
    actions, kept = runner(inputs, fast_method)
    plain_method = scratch_copy(method)
    fast = runner.last_pass
    assert fast is not None
    with torch.compiler.set_stance("force_eager"):
        pixels, proprio = runner.prepare(runner.to_device(inputs))
        plain_visual = model.encode_images(pixels)
        call = runner.pruning_call(fast.visual, proprio)
        plain_kept = None if kept is None else select_checked(plain_method, call)
        fast_kept = None if fast.kept is None else fast.kept[0]
        plain_states = plain_method.run_llm(call, fast_kept)
        plain_actions = model.head(fast.states)
        plain_method.observe(call, fast_kept)

    errors = {
        "visual tokens": relative_error(fast.visual, plain_visual),
        "hidden states": relative_error(fast.states, plain_states),
        "actions": relative_error(actions, plain_actions.cpu()),
    }
    for name, plain_tensor in state_tensors(plain_method).items():
        errors[f"stored `{name}` values"] = _state_error(getattr(fast_method, name), plain_tensor)
    for name, error in errors.items():
        if not error <= precision.stage_tolerance:  # also true of NaN
            return f"its {name} have a relative error of {error:.2g}, and the limit is {precision.stage_tolerance:g}"
    if kept is not None and plain_kept is not None and not nearly_same(kept.tolist(), plain_kept.tolist()):
        return "it keeps other tokens"
    return None


def relative_error(values: Tensor, reference: Tensor) -> float:
    difference = (values.float() - reference.float()).norm()
    size = reference.float().norm().clamp(min=torch.finfo(torch.float32).tiny)
    return float(difference / size)


def _state_error(values: Tensor, reference: Tensor) -> float:
    """The relative error of the worst part."""
    parts = zip(values.flatten().split(VALUES_AT_ONCE), reference.flatten().split(VALUES_AT_ONCE), strict=True)
    return max(relative_error(_finite(part), _finite(reference_part)) for part, reference_part in parts)


def _finite(values: Tensor) -> Tensor:
    """A method may mark what it has not seen yet with infinity or NaN."""
    return values.float().nan_to_num(nan=0.0, posinf=0.0, neginf=0.0)
