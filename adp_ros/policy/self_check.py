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
from adp_ros.policy.pruning import nearly_same
from adp_ros.policy.runner import Runner


def find_disagreement(runner: Runner, inputs: Sequence[Array], precision: Precision) -> str | None:
    """What differs by more than rounding explains, or None."""
    model = runner.model
    actions, kept = runner(inputs)
    fast = runner.last_pass
    assert fast is not None
    with torch.compiler.set_stance("force_eager"):
        pixels, proprio = runner.prepare(runner.to_device(inputs))
        plain_visual = model.encode_images(pixels)
        plain_kept = model.select_tokens(fast.visual, runner.prompt, runner.job.quotas)
        plain_states = model.run_llm(fast.visual, kept, runner.prompt, proprio)
        plain_actions = model.head(fast.states)

    errors = {
        "visual tokens": relative_error(fast.visual, plain_visual),
        "hidden states": relative_error(fast.states, plain_states),
        "actions": relative_error(actions, plain_actions),
    }
    for name, error in errors.items():
        if not error <= precision.stage_tolerance:  # also true of NaN
            return f"its {name} have a relative error of {error:.2g}, and the limit is {precision.stage_tolerance:g}"
    if kept is not None and plain_kept is not None and not nearly_same(kept[0].tolist(), plain_kept[0].tolist()):
        return "it keeps other tokens"
    return None


def relative_error(values: Tensor, reference: Tensor) -> float:
    difference = (values.float() - reference.float()).norm()
    size = reference.float().norm().clamp(min=torch.finfo(torch.float32).tiny)
    return float(difference / size)
