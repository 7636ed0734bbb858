"""Llama as OFT runs it: one pass, no attention mask, no vocabulary head."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adp_ros.policy.linear import Linear, linear
from adp_ros.policy.shape import ACTION_TOKENS, Shape
from adp_ros.policy.store import LayerStore

# The sequence ends: last prompt token, 56 zero vectors, stop. Each state predicts the next token's action.
READ_OUT = slice(-ACTION_TOKENS - 2, -2)


def rotary_table(shape: Shape, length: int, device: torch.device) -> Tensor:
    """(length, 2, 1, half a head): the cosines and sines of each position, from float32 angles."""
    head_width = shape.width // shape.heads
    frequencies = 1.0 / shape.rope_theta ** (torch.arange(0, head_width, 2, device=device) / head_width)
    angles = torch.arange(length, device=device)[:, None, None] * frequencies
    return torch.stack([angles.cos(), angles.sin()], dim=1)


def _rotate(x: Tensor, table: Tensor) -> Tensor:
    first, second = x.chunk(2, dim=-1)
    cos, sin = table.unbind(1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1).to(x.dtype)


class Layer(nn.Module):
    def __init__(self, shape: Shape, last: bool) -> None:
        super().__init__()
        self.heads = shape.heads
        self.last = last
        self.input_layernorm = nn.RMSNorm(shape.width, shape.norm_eps)
        self.qkv = Linear(shape.width, 3 * shape.width, bias=False)
        self.o = Linear(shape.width, shape.width, bias=False)
        self.post_attention_layernorm = nn.RMSNorm(shape.width, shape.norm_eps)
        self.gate_up = Linear(shape.width, 2 * shape.mlp_width, bias=False)
        self.down = Linear(shape.mlp_width, shape.width, bias=False)

    def forward(self, x: Tensor, table: Tensor, store: LayerStore | None = None) -> Tensor:
        normed = self.input_layernorm(x)
        if self.last:  # nothing reads its other rows, so they only supply keys and values
            width = self.o.in_features
            # Flattened, or torch would treat the slice as a batch and copy the weight for it.
            read_out = normed[:, READ_OUT].flatten(0, 1)
            q = linear(read_out, self.qkv.weight[:width]).unflatten(0, (len(x), -1))
            k, v = linear(normed, self.qkv.weight[width:]).chunk(2, dim=-1)
            x = x[:, READ_OUT]
            query_table = table[READ_OUT]
        else:
            q, k, v = self.qkv(normed).chunk(3, dim=-1)
            query_table = table
        head_shape = (self.heads, -1)
        q = _rotate(q.unflatten(-1, head_shape), query_table).transpose(1, 2)
        k = _rotate(k.unflatten(-1, head_shape), table).transpose(1, 2)
        v = v.unflatten(-1, head_shape).transpose(1, 2)
        if store is not None:
            k, v = store.update(q if self.last else q[:, :, READ_OUT], k, v)
        attended = F.scaled_dot_product_attention(q, k, v)
        x = x + self.o(attended.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.post_attention_layernorm(x)).chunk(2, dim=-1)
        return x + self.down(F.silu(gate) * up)


class Llama(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        # Not nn.Embedding: initialising one on the meta device imports the compiler, which takes a second.
        self.embed_tokens = nn.Parameter(torch.empty(shape.vocabulary, shape.width))
        self.layers = nn.ModuleList(Layer(shape, last=i == shape.layers - 1) for i in range(shape.layers))
        self.norm = nn.RMSNorm(shape.width, shape.norm_eps)

    def forward(self, x: Tensor, table: Tensor | None = None, stores: Sequence[LayerStore] = ()) -> Tensor:
        """(batch, length, width) embeddings to the (batch, 56, width) states that hold the actions.

        `table` has each row's entry of the rotary table. Without it, the rows are counted from 0.
        """
        if table is None:
            table = rotary_table(self.shape, x.shape[1], x.device)
        for depth, layer in enumerate(self.layers):
            x = layer(x, table, stores[depth] if stores else None)
        return self.norm(x)
