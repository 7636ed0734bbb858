"""ADP's choice of visual tokens: those that the text attends to most in Llama's first layer."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from adp_ros.errors import AdpError
from adp_ros.policy.llama import Layer

Quotas = tuple[int, ...]  # tokens kept, per view


def view_quotas(keep: float, views: int, view_tokens: int, weights: Sequence[float] | None) -> Quotas | None:
    """Share the kept tokens among the views, rounding as the ADP authors' code does. None means no pruning."""
    if not 0 < keep <= 1:
        raise AdpError(f"keep is {keep}, but it is the share of visual tokens to keep: above 0 and at most 1.")
    weights = [1.0] * views if weights is None else list(weights)
    if len(weights) != views or not all(0 < weight < math.inf for weight in weights):
        raise AdpError(f"view_weights is {weights}; give one positive number for each of the {views} views.")
    if keep == 1:
        return None
    total = max(1, round(views * view_tokens * keep))
    quotas = [max(1, round(total * weight / sum(weights))) for weight in weights]
    quotas[weights.index(max(weights))] += total - sum(quotas)
    return tuple(min(quota, view_tokens) for quota in quotas)


def score_vector(layer: Layer, text: Tensor) -> Tensor:
    """The (batch, width) vector whose dot product with a normalised visual token is its score.

    A score is the mean of q.k over heads and text tokens. That is linear in q, so the mean query, the key
    projection and the norm's gain fold into one vector that lasts as long as the instruction.
    """
    width = text.shape[-1]
    query_weight, key_weight = layer.qkv.weight[: 2 * width].float().chunk(2)
    gain = layer.input_layernorm.weight.float()
    query = F.linear(F.rms_norm(text.float(), (width,), gain, layer.input_layernorm.eps).mean(dim=1), query_weight)
    return (query @ key_weight) * gain / (layer.heads * math.sqrt(width // layer.heads))


def scores(visual: Tensor, vector: Tensor, norm_eps: float) -> Tensor:
    """(batch, tokens), in float32: bfloat16 would tie tokens that the ranking must tell apart."""
    return (F.rms_norm(visual.float(), visual.shape[-1:], eps=norm_eps) * vector[:, None]).sum(dim=-1)


def nearly_same(kept: Sequence[int], other: Sequence[int]) -> bool:
    """Rounding may swap tokens whose scores nearly tie: a tenth of them, or of a few, one."""
    return len(set(kept) - set(other)) <= max(1, len(kept) // 10)


def select(token_scores: Tensor, quotas: Quotas) -> Tensor:
    """The indices of each view's best tokens, in spatial order."""
    views = token_scores.chunk(len(quotas), dim=1)
    best = [
        view.topk(quota, sorted=False).indices + i * view.shape[1]
        for i, (view, quota) in enumerate(zip(views, quotas, strict=True))
    ]
    return torch.cat(best, dim=1).sort().values
