"""Recompute the visual tokens that changed and matter, and attend to stored keys and values for the rest.

The idea is VLA-Cache's (Xu et al., arXiv 2502.02175). docs/reuse.md describes our score and our refreshes.
"""

import torch
from torch import Tensor

from adp_ros.policy.model import Model
from adp_ros.policy.pruning import PruningCall, PruningMethod
from adp_ros.policy.shape import ACTION_TOKENS, ACTION_VALUES, Shape
from adp_ros.policy.store import LayerStore

# A diagonal through the chunk's steps and values. These 7 of the 56 read-out rows choose as well as all do.
SAMPLED_QUERIES = slice(None, None, ACTION_VALUES + 1)


class Reuse(PruningMethod):
    """Its `Session` makes room in the store, and says when a full call must fill it."""

    static_shapes = True

    def start(self, model: Model, views: int, seed: int) -> None:
        tokens = views * model.shape.view_tokens
        self.tokens = torch.zeros(tokens, model.shape.width, device=model.device)  # each as it was last computed
        self.attention = torch.zeros(tokens, device=model.device)  # that the last call paid to each
        self.ages = torch.ones(tokens, device=model.device)  # in calls, as the next call will find them
        self.change_left = torch.zeros((), device=model.device)

    def make_room(self, model: Model, length: int) -> None:
        """For a sequence of `length` rows."""
        shape = model.shape
        head_width = shape.width // shape.heads
        self.keys = model.llama.embed_tokens.new_zeros(shape.layers, 1, shape.heads, length, head_width)
        self.values = torch.zeros_like(self.keys)
        self.is_visual = self.keys.new_zeros(length, 1)
        self.is_visual[1 : 1 + len(self.tokens)] = 1

    def select(self, call: PruningCall) -> Tensor:
        """The views share one budget, so a camera that moves gets more of it."""
        change = self._change(call.visual)
        # A token's deeper keys and values also depend on all the others, so they drift even if its pixels stay.
        staleness = (change + change.mean()) * self.ages.sqrt()
        scores = staleness * self.attention
        return scores.topk(sum(call.quotas), sorted=False).indices

    def run_llm(self, call: PruningCall, kept: Tensor | None) -> Tensor:
        x, rows, table = call.rows_in_place(kept)
        queries = torch.empty_like(self.keys[:, :, :, :ACTION_TOKENS])
        is_visual = None if kept is None else self.is_visual
        stores = [LayerStore(rows, *parts, is_visual) for parts in zip(self.keys, self.values, queries, strict=True)]
        states: Tensor = call.model.llama(x, table, stores)
        self.attention = _mean_attention(queries[:, :, :, SAMPLED_QUERIES], self.keys)[1 : 1 + len(call.visual)]
        return states

    def observe(self, call: PruningCall, kept: Tensor | None) -> None:
        if kept is None:
            self.tokens.copy_(call.visual)
            self.ages.fill_(1)
        else:
            self.tokens.index_copy_(0, kept, call.visual[kept].float())
            self.ages = (self.ages + 1).index_fill(0, kept, 1)
        # Against how much the tokens differ from one another, so that one limit suits any model.
        spread = (self.tokens - self.tokens.mean(dim=0)).norm(dim=-1)
        self.change_left = (self._change(call.visual) @ self.attention) / (spread @ self.attention)

    def llm_flops(self, shape: Shape, rows: int, full_length: int) -> int:
        """Each row costs what it does in a full call, since it attends to the whole store."""
        return shape.llm_flops(full_length) * rows // full_length

    def _change(self, visual: Tensor) -> Tensor:
        return (visual - self.tokens).norm(dim=-1)


def _mean_attention(queries: Tensor, keys: Tensor) -> Tensor:
    """(length,): over layers, heads and queries. One product for all layers spares a GPU many small kernels."""
    head_width = keys.shape[-1]
    logits = (queries / head_width**0.5) @ keys.mT
    return logits.softmax(dim=-1).flatten(0, -2).mean(dim=0, dtype=torch.float32)
