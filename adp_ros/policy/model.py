"""The whole forward pass: pixels, a prompt and proprio to normalised actions.

Shapes depend only on the prompt's length and the quotas, and no value is read back, so a pass can be
compiled whole and captured in a CUDA graph.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import torch
from torch import Tensor, nn

from adp_ros.policy import pruning
from adp_ros.policy.head import Head
from adp_ros.policy.llama import Layer, Llama
from adp_ros.policy.pruning import Quotas
from adp_ros.policy.shape import ACTION_TOKENS, Shape
from adp_ros.policy.towers import Mlp, Tower

RunTowers: TypeAlias = Callable[[Callable[[], Tensor], Callable[[], Tensor]], tuple[Tensor, Tensor]]


def run_in_turn(first: Callable[[], Tensor], second: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
    """The plain way to run the two towers."""
    return first(), second()


class Prompt(NamedTuple):
    """Everything that depends on the instruction alone."""

    first: Tensor  # BOS, which stands before the visual tokens
    rest: Tensor  # the text, the action placeholders and the stop token
    score_vector: Tensor


class ModelOutputs(NamedTuple):
    actions: Tensor  # normalised, in float32
    kept: Tensor | None  # None if no token was dropped
    visual: Tensor  # all visual tokens, before pruning
    states: Tensor  # the 56 that the head read


class Model(nn.Module):
    def __init__(self, shape: Shape) -> None:
        super().__init__()
        self.shape = shape
        self.towers = nn.ModuleList(Tower(shape, tower) for tower in shape.towers)
        feature_width = sum(tower.width for tower in shape.towers)
        self.projector = Mlp(feature_width, shape.projector_width, shape.width, shape.width)
        self.proprio = Mlp(shape.proprio_values, shape.width, shape.width) if shape.proprio_values else None
        self.llama = Llama(shape)
        self.head = Head(shape)

    @property
    def device(self) -> torch.device:
        return self.llama.embed_tokens.device

    def prompt(self, token_ids: Tensor) -> Prompt:
        """From (batch, length) ids that run from BOS to the stop token."""
        text = self.llama.embed_tokens[token_ids]
        placeholders = text.new_zeros(len(text), ACTION_TOKENS, self.shape.width)
        first_layer = self.llama.layers[0]
        assert isinstance(first_layer, Layer)
        rest = torch.cat([text[:, 1:-1], placeholders, text[:, -1:]], dim=1)
        return Prompt(text[:, :1], rest, pruning.score_vector(first_layer, text))

    def encode_images(self, pixels: Tensor, run_towers: RunTowers = run_in_turn) -> Tensor:
        """(batch, views, size, size, 3) uint8 to (batch, views * tokens, width)."""
        images = pixels.flatten(0, 1)
        first = partial(self.towers[0], images)
        second = partial(self.towers[1], images)
        features = torch.cat(run_towers(first, second), dim=-1)
        return self.projector(features).reshape(len(pixels), -1, self.shape.width)

    def select_tokens(self, visual: Tensor, prompt: Prompt, quotas: Quotas | None) -> Tensor | None:
        """ADP's choice for a whole batch, which training needs."""
        if quotas is None:
            return None
        scores = pruning.scores(visual, prompt.score_vector, self.shape.norm_eps)
        return pruning.select(scores, quotas)

    def run_llm(self, visual: Tensor, kept: Tensor | None, prompt: Prompt, proprio: Tensor | None) -> Tensor:
        """The 56 states that the head reads. Positions are counted after pruning."""
        return self.llama(self.sequence(visual, kept, prompt, proprio))

    def sequence(self, visual: Tensor, kept: Tensor | None, prompt: Prompt, proprio: Tensor | None) -> Tensor:
        """Llama's input: BOS, the kept visual tokens, proprio and the rest of the prompt."""
        if kept is not None:
            visual = visual.take_along_dim(kept[..., None], dim=1)
        parts = [prompt.first, visual]
        if proprio is not None:
            assert self.proprio is not None
            parts.append(self.proprio(proprio.to(visual.dtype))[:, None])
        parts.append(prompt.rest)
        return torch.cat(parts, dim=1)

    def forward(self, pixels: Tensor, prompt: Prompt, proprio: Tensor | None, quotas: Quotas | None) -> ModelOutputs:
        """A batch in one go, for training and for counting FLOPs. A policy's calls go through `engine.Runner`."""
        visual = self.encode_images(pixels)
        kept = self.select_tokens(visual, prompt, quotas)
        states = self.run_llm(visual, kept, prompt, proprio)
        actions = self.head(states).float()
        return ModelOutputs(actions, kept, visual, states)


def empty_model(shape: Shape) -> Model:
    """Shapes without values."""
    with torch.device("meta"):
        return Model(shape).requires_grad_(False).eval()
