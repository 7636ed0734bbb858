"""The arithmetic of pruning: how many tokens each view keeps, ADP's scores, and the best tokens by any score."""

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
    heaviest_view = weights.index(max(weights))
    quotas[heaviest_view] += total - sum(quotas)
    return tuple(min(quota, view_tokens) for quota in quotas)


def score_vector(layer: Layer, text: Tensor) -> Tensor:
    """The (batch, width) vector whose dot product with a normalised visual token is its score.

    A score is the mean of q.k over heads and text tokens. That is linear in q, so the mean query, the key
    projection and the norm's gain fold into one vector that lasts as long as the instruction.
    """
    width = text.shape[-1]
    head_width = width // layer.heads
    query_weight, key_weight = layer.qkv.weight[: 2 * width].float().chunk(2)
    gain = layer.input_layernorm.weight.float()
    normed_text = F.rms_norm(text.float(), (width,), gain, layer.input_layernorm.eps)
    mean_query = F.linear(normed_text.mean(dim=1), query_weight)
    return (mean_query @ key_weight) * gain / (layer.heads * math.sqrt(head_width))


def scores(visual: Tensor, vector: Tensor, norm_eps: float) -> Tensor:
    """(batch, tokens), in float32: bfloat16 would tie tokens that the ranking must tell apart."""
    normed_visual = F.rms_norm(visual.float(), visual.shape[-1:], eps=norm_eps)
    return (normed_visual * vector[:, None]).sum(dim=-1)


def select(token_scores: Tensor, quotas: Quotas) -> Tensor:
    """The indices of each view's best tokens, in spatial order. The scores are (tokens,) or (batch, tokens)."""
    view_tokens = token_scores.shape[-1] // len(quotas)
    best = []
    for view, view_scores in enumerate(token_scores.chunk(len(quotas), dim=-1)):
        best_in_view = view_scores.topk(quotas[view], sorted=False).indices
        best.append(best_in_view + view * view_tokens)
    return torch.cat(best, dim=-1).sort().values


def nearly_same(kept: Sequence[int], other: Sequence[int]) -> bool:
    """Rounding may swap tokens whose scores nearly tie: a tenth of them, or of a few, one."""
    swapped = set(kept) - set(other)
    return len(swapped) <= max(1, len(kept) // 10)
