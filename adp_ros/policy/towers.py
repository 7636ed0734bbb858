"""The vision towers. DINOv2 and SigLIP are the same transformer but for prefix tokens and layer scales."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adp_ros.policy.linear import Linear, linear
from adp_ros.policy.shape import Shape, TowerShape


class Mlp(nn.Module):
    """Linear layers `fc1`, `fc2`, ... with the exact GELU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        for i in range(1, len(widths)):
            self.add_module(f"fc{i}", Linear(widths[i - 1], widths[i]))

    def forward(self, x: Tensor) -> Tensor:
        for i, layer in enumerate(self.children()):
            if i > 0:
                x = F.gelu(x)
            x = layer(x)
        return x


class Block(nn.Module):
    def __init__(self, shape: TowerShape) -> None:
        super().__init__()
        self.heads = shape.heads
        self.norm1 = nn.LayerNorm(shape.width, eps=1e-6)
        self.qkv = Linear(shape.width, 3 * shape.width)
        self.proj = Linear(shape.width, shape.width)
        self.norm2 = nn.LayerNorm(shape.width, eps=1e-6)
        self.mlp = Mlp(shape.width, shape.mlp_width, shape.width)
        self.ls1 = nn.Parameter(torch.ones(shape.width)) if shape.layer_scale else None
        self.ls2 = nn.Parameter(torch.ones(shape.width)) if shape.layer_scale else None

    def forward(self, x: Tensor) -> Tensor:
        qkv = self.qkv(self.norm1(x)).unflatten(-1, (3, self.heads, -1))
        q, k, v = qkv.permute(2, 0, 3, 1, 4)  # each is (images, heads, tokens, head width)
        attended = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = _add_residual(x, self.proj(attended), self.ls1)
        return _add_residual(x, self.mlp(self.norm2(x)), self.ls2)


def _add_residual(x: Tensor, branch: Tensor, scale: Tensor | None) -> Tensor:
    return x + branch if scale is None else torch.addcmul(x, branch, scale)


class Tower(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, shape: Shape, tower: TowerShape) -> None:
        super().__init__()
        self.grid = shape.grid
        self.patch_size = shape.patch_size
        self.patch_embed = nn.Conv2d(3, tower.width, shape.patch_size, shape.patch_size)
        self.pos_embed = nn.Parameter(torch.zeros(1, shape.view_tokens, tower.width))
        self.prefix = nn.Parameter(torch.zeros(1, tower.prefix_tokens, tower.width)) if tower.prefix_tokens else None
        self.blocks = nn.ModuleList(Block(tower) for _ in range(tower.blocks))
        # On the CPU even while the weights are only shapes: no checkpoint tensor will replace these.
        self.register_buffer("mean", torch.tensor(tower.mean, device="cpu")[:, None, None], persistent=False)
        self.register_buffer("std", torch.tensor(tower.std, device="cpu")[:, None, None], persistent=False)

    def forward(self, pixels: Tensor) -> Tensor:
        """(images, size, size, 3) uint8 to (images, tokens, width)."""
        # The patches do not overlap, so the convolution is one matrix product, which never drops to TF32.
        patches = pixels.reshape(-1, self.grid, self.patch_size, self.grid, self.patch_size, 3)
        patches = patches.permute(0, 1, 3, 5, 2, 4).contiguous()  # (images, grid, grid, 3, patch, patch)
        patches = (patches / 255 - self.mean) / self.std
        patches = patches.flatten(3).flatten(1, 2).to(self.pos_embed.dtype)
        x = linear(patches, self.patch_embed.weight.flatten(1), self.patch_embed.bias) + self.pos_embed
        if self.prefix is not None:
            x = torch.cat([self.prefix.expand(len(x), -1, -1), x], dim=1)
        for block in self.blocks:
            x = block(x)
        return x[:, -(self.grid**2) :]
