"""The sizes that define a model."""

from dataclasses import dataclass

from adp_ros.control.chunks import CHUNK_STEPS

ACTION_VALUES = 7
ACTION_TOKENS = CHUNK_STEPS * ACTION_VALUES


@dataclass(frozen=True)
class TowerShape:
    width: int
    mlp_width: int
    blocks: int  # those that run: one fewer than the checkpoint stores
    heads: int
    prefix_tokens: int  # DINOv2's class and register tokens
    layer_scale: bool
    mean: tuple[float, ...]
    std: tuple[float, ...]


@dataclass(frozen=True)
class Shape:
    image_size: int
    patch_size: int
    towers: tuple[TowerShape, ...]
    projector_width: int
    width: int
    mlp_width: int
    layers: int
    heads: int
    vocabulary: int
    head_width: int
    head_blocks: int
    proprio_values: int  # 0 without a proprio projector
    norm_eps: float
    rope_theta: float

    @property
    def grid(self) -> int:
        return self.image_size // self.patch_size

    @property
    def view_tokens(self) -> int:
        return self.grid**2
