"""The tiny policy before training: OFT's architecture at a size that one CPU core can train."""

from dataclasses import replace

import torch
from torch import nn

from adp_ros.policy.model import Model
from adp_ros.policy.shape import Shape, TowerShape

_FIRST_TOWER = TowerShape(
    width=96,
    mlp_width=256,
    blocks=1,
    heads=3,
    prefix_tokens=0,
    layer_scale=False,
    mean=(0.7, 0.62, 0.5),
    std=(0.25, 0.25, 0.25),
)
_SECOND_TOWER = replace(_FIRST_TOWER, width=32, mlp_width=0, blocks=0, heads=1)
SHAPE = Shape(
    image_size=112,
    patch_size=14,
    towers=(_FIRST_TOWER, _SECOND_TOWER),
    projector_width=192,
    width=96,
    mlp_width=192,
    layers=3,
    heads=3,
    vocabulary=0,  # which the instructions decide
    head_width=192,
    head_blocks=2,
    proprio_values=8,
    norm_eps=1e-6,
    rope_theta=10000.0,
)


@torch.no_grad()
def untrained_model(shape: Shape) -> Model:
    untrained = Model(shape)
    nn.init.normal_(untrained.llama.embed_tokens, std=0.3)
    # Positions start as a linear map of each patch's xy, so attending to an object already tells where it is.
    line = torch.linspace(-1, 1, shape.grid)
    patch_xy = torch.cartesian_prod(line, line)
    for name, parameter in untrained.named_parameters():
        if name.endswith("pos_embed"):
            parameter.copy_(patch_xy @ torch.randn(2, parameter.shape[-1]) * 0.6)
    return untrained
