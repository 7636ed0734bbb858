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

    def llm_flops(self, sequence: int) -> int:
        """The ADP paper's cost model. It leaves out the towers, and counts one of attention's two products."""
        return self.layers * sequence * self.width * (2 * sequence + 8 * self.width + 6 * self.mlp_width)


_DINO_MEAN = (0.484375, 0.455078125, 0.40625)
_DINO_STD = (0.228515625, 0.2236328125, 0.224609375)
_HALF = (0.5, 0.5, 0.5)
SHAPE_7B = Shape(  # the public checkpoints'
    image_size=224,
    patch_size=14,
    towers=(
        TowerShape(1024, 4096, blocks=23, heads=16, prefix_tokens=5, layer_scale=True, mean=_DINO_MEAN, std=_DINO_STD),
        TowerShape(1152, 4304, blocks=26, heads=16, prefix_tokens=0, layer_scale=False, mean=_HALF, std=_HALF),
    ),
    projector_width=8704,
    width=4096,
    mlp_width=11008,
    layers=32,
    heads=32,
    vocabulary=32064,
    head_width=4096,
    head_blocks=2,
    proprio_values=8,
    norm_eps=1e-6,
    rope_theta=10000.0,
)
