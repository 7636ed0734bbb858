"""OFT's L1 regression head. The attribute names are the checkpoint's."""

from torch import Tensor, nn

from adp_ros.policy.linear import Linear
from adp_ros.policy.shape import ACTION_VALUES, Shape


class Head(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        width = shape.head_width
        self.layer_norm1 = nn.LayerNorm(ACTION_VALUES * shape.width)
        self.fc1 = Linear(ACTION_VALUES * shape.width, width)
        self.blocks = nn.ModuleList(
            nn.Sequential(nn.LayerNorm(width), Linear(width, width), nn.ReLU()) for _ in range(shape.head_blocks)
        )
        self.layer_norm2 = nn.LayerNorm(width)
        self.fc2 = Linear(width, ACTION_VALUES)

    def forward(self, states: Tensor) -> Tensor:
        """(batch, 56, width) to normalised (batch, 8, 7) actions."""
        steps = states.unflatten(1, (-1, ACTION_VALUES)).flatten(2)  # each step's seven states, side by side
        x = self.fc1(self.layer_norm1(steps)).relu()
        for block in self.blocks:
            x = x + block(x)
        return self.fc2(self.layer_norm2(x))
