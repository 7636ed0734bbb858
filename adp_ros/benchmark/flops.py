"""What a pass costs in arithmetic: by the paper's formula, and by counting."""

import torch
from torch.utils.flop_counter import FlopCounterMode

from adp_ros.errors import AdpError
from adp_ros.policy.model import empty_model
from adp_ros.policy.pruning import Quotas, view_quotas
from adp_ros.policy.shape import ACTION_TOKENS, Shape


def mean_llm_flops(shape: Shape, sequence: int, views: int, keep: float, pruned_share: float) -> float:
    visual = views * shape.view_tokens
    if sequence <= visual + ACTION_TOKENS:
        raise AdpError(
            f"A sequence of {sequence} cannot hold {visual} visual tokens, {ACTION_TOKENS} action tokens and a prompt. "
            "Give the length before pruning."
        )
    if not 0 <= pruned_share <= 1:
        raise AdpError(f"The pruned share is {pruned_share}; give a number from 0 to 1.")
    quotas = view_quotas(keep, views, shape.view_tokens, None)
    dropped = 0 if quotas is None else visual - sum(quotas)
    return (1 - pruned_share) * shape.llm_flops(sequence) + pruned_share * shape.llm_flops(sequence - dropped)


def counted_flops(shape: Shape, views: int, prompt_tokens: int, quotas: Quotas | None) -> int:
    """All the matrix products of our own pass, from pixels to actions."""
    model = empty_model(shape).to("meta")
    with torch.device("meta"):
        prompt = model.prompt(torch.zeros(1, prompt_tokens, dtype=torch.long))
        pixels = torch.zeros(1, views, shape.image_size, shape.image_size, 3, dtype=torch.uint8)
        proprio = torch.zeros(1, shape.proprio_values) if shape.proprio_values else None
    with FlopCounterMode(display=False) as counter:
        model(pixels, prompt, proprio, quotas)
    return int(counter.get_total_flops())
