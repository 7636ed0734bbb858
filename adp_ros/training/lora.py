"""OFT's fine-tuning recipe: LoRA on the towers, the projector and Llama, and the two heads trained in full."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint as recomputed

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.policy.checkpoint import BASE_FILES, HEAD, PROPRIO, REFETCH, Checkpoint, locate
from adp_ros.policy.head import Head
from adp_ros.policy.llama import Layer
from adp_ros.policy.model import Model
from adp_ros.policy.shape import SHAPE_7B
from adp_ros.policy.text import Text
from adp_ros.policy.towers import Block, Mlp
from adp_ros.policy.weights import LLAMA, stored_names
from adp_ros.training import adapters, augment, export
from adp_ros.training.inherit import BaseRanges
from adp_ros.training.recipe import Batch, Recipe, l1, predict, tensor
from adp_ros.training.samples import PROPRIO_VALUES

RATE, DECAY_AT_SHARE, DECAY = 5e-4, 2 / 3, 0.1
# Adam's first steps move every weight by the whole rate, which would undo a trained head. Whichever ends first counts.
WARM_UP_STEPS = 100
WARM_UP_SHARE = 0.1


def open_base(name: str, space: ActionSpace) -> Checkpoint:
    """With an untrained head and proprio projector where it has none, as openvla/openvla-7b has not."""
    base = Checkpoint(locate(name, BASE_FILES), needs_head=False)
    if f"{LLAMA}.embed_tokens.weight" not in base.shapes:
        raise AdpError(f"{base.folder} has no Llama embeddings, so it is not a whole OpenVLA model. {REFETCH}")
    width = base.shapes[f"{LLAMA}.embed_tokens.weight"][1]
    if space.proprio == "none" or base.shapes.get(f"{PROPRIO}.fc1.weight") != (width, PROPRIO_VALUES):
        for stored in [stored for stored in base.shapes if stored.startswith(PROPRIO)]:
            del base.shapes[stored], base.tensors[stored]

    new = nn.ModuleDict()
    if not any(stored.startswith(HEAD) for stored in base.shapes):
        new["head"] = Head(replace(SHAPE_7B, width=width, head_width=width))
    if space.proprio != "none" and f"{PROPRIO}.fc1.weight" not in base.shapes:
        new["proprio"] = Mlp(PROPRIO_VALUES, width, width)
    for ours, value in new.state_dict().items():
        (stored,) = stored_names(ours)
        base.shapes[stored], base.tensors[stored] = tuple(value.shape), value.detach
    return base


class Lora(Recipe):
    least_span, short_chunks = 1e-4, False

    def __init__(self, base: Checkpoint, model: Model, ranges: BaseRanges | None = None) -> None:
        """`model` holds the base's weights. With `ranges`, training starts from the base's actions."""
        super().__init__()
        self._ranges = ranges
        self.base, self.model, self.text = base, model, Text.load(base)
        self.adapters = adapters.add(model)
        for part in filter(None, (model.head, model.proprio)):
            part.float().requires_grad_()
        for block in model.modules():
            if isinstance(block, Block | Layer):  # keep its input alone, and run it again on the way back
                block.forward = partial(recomputed, block.forward, use_reentrant=False, preserve_rng_state=False)  # type: ignore[method-assign]
        shard_bytes = sum(path.stat().st_size for path in base.folder.glob("model*.safetensors"))
        self.checkpoint_bytes = shard_bytes + sum(parameter.nbytes for parameter in self.trained().values())

    def widen(self, stats: dict[str, Any]) -> dict[str, Any]:
        return self._ranges.widen(stats) if self._ranges else stats

    def fit_statistics(self, labels: Array, stats: dict[str, Any]) -> None:
        if self._ranges:
            self._ranges.fold(self.model, stats)

    def optimisers(self) -> list[torch.optim.Optimizer]:
        return [torch.optim.AdamW(self.trained().values(), lr=RATE, fused=True)]  # fused needs no temporaries

    def rate_share(self, step: int, done_share: float) -> float:
        if done_share >= DECAY_AT_SHARE:
            return DECAY
        if self._ranges is None:
            return 1
        warmed_share = max((step + 1) / WARM_UP_STEPS, done_share / WARM_UP_SHARE)
        return min(warmed_share, 1)

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        pixels = augment.augmented(batch.pixels, batch.draws(batch.pixels.shape[1], augment.DRAWS))
        loss = l1(predict(self.model, batch, pixels), tensor(self.model, batch.actions))
        return loss, loss

    @torch.no_grad()
    def write(self, folder: Path, stats: dict[str, Any], space: ActionSpace) -> None:
        in_full = {stored_names(n)[0]: p for n, p in self.model.named_parameters() if n.startswith(("head", "proprio"))}

        def change(name: str, value: Tensor) -> Tensor:
            if name in self.adapters:
                return adapters.merged(value.to(self.model.device), self.adapters[name])
            return in_full.get(name, value)

        export.write_changed(folder, self.base, change, stats, space)
        adapters.write(folder / "lora_adapter", self.adapters)
