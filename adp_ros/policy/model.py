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
from adp_ros.policy.shape import ACTION_TOKENS, Shape
from adp_ros.policy.towers import Mlp, Tower

Together: TypeAlias = Callable[[Callable[[], Tensor], Callable[[], Tensor]], tuple[Tensor, Tensor]]


def in_turn(first: Callable[[], Tensor], second: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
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
        self.projector = Mlp(sum(t.width for t in shape.towers), shape.projector_width, shape.width, shape.width)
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

    def encode_images(self, pixels: Tensor, together: Together = in_turn) -> Tensor:
        """(batch, views, size, size, 3) uint8 to (batch, views * tokens, width)."""
        first, second = (partial(tower, pixels.flatten(0, 1)) for tower in self.towers)
        features = torch.cat(together(first, second), dim=-1)
        return self.projector(features).reshape(len(pixels), -1, self.shape.width)

    def select_tokens(self, visual: Tensor, prompt: Prompt, quotas: pruning.Quotas | None) -> Tensor | None:
        if quotas is None:
            return None
        return pruning.select(pruning.scores(visual, prompt.score_vector, self.shape.norm_eps), quotas)

    def run_llm(self, visual: Tensor, kept: Tensor | None, prompt: Prompt, proprio: Tensor | None) -> Tensor:
        """The 56 states that the head reads. Positions are counted after pruning."""
        return self.llama(self.sequence(visual, kept, prompt, proprio))

    def sequence(self, visual: Tensor, kept: Tensor | None, prompt: Prompt, proprio: Tensor | None) -> Tensor:
        parts = [prompt.first, visual if kept is None else visual.take_along_dim(kept[..., None], dim=1)]
        if proprio is not None:
            assert self.proprio is not None
            parts.append(self.proprio(proprio.to(visual.dtype))[:, None])
        return torch.cat([*parts, prompt.rest], dim=1)

    def forward(
        self,
        pixels: Tensor,
        prompt: Prompt,
        proprio: Tensor | None,
        quotas: pruning.Quotas | None,
        end_stage: Callable[[str], None] = lambda name: None,
        together: Together = in_turn,
    ) -> ModelOutputs:
        visual = self.encode_images(pixels, together)
        end_stage("vision")
        kept = self.select_tokens(visual, prompt, quotas)
        end_stage("scoring")
        states = self.run_llm(visual, kept, prompt, proprio)
        actions = self.head(states).float()
        end_stage("llm")
        return ModelOutputs(actions, kept, visual, states)
