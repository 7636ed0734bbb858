"""The tiny policy's recipe: every weight from scratch, with hints about where the objects are."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array
from adp_ros.policy.model import Prompt
from adp_ros.policy.pruning import view_quotas
from adp_ros.policy.statistics import Quantiles
from adp_ros.policy.text import Text
from adp_ros.training import augment, export
from adp_ros.training.recipe import Batch, Recipe, l1, tensor
from adp_ros.training.samples import PROPRIO_VALUES, Source
from adp_ros.training.tiny.shape import SHAPE, untrained_model

PRUNED_BATCH_SHARE = 0.3  # so that a policy from a few episodes survives any gate
MUON_RATE, ADAM_RATE = 0.006, 0.002
WARM_UP_STEPS, DECAY_SHARE = 50, 0.6
HINT_WEIGHT, HINT_UNIT_M = 0.5, 0.1
# Times OFT's range of each of `augment.DRAWS`. The wrist's view moves with the tool, so it does not shift.
SCENE_DRAWS, WRIST_DRAWS = (2, 2, 0.25, 0.5, 0.5, 0.25), (0, 0, 0.25, 0.5, 0.5, 0.25)
PROPRIO_NOISE = (0.004,) * 3 + (0.03,) * 3 + (0.04,) * 2  # at most, in metres and radians


class Locator(nn.Module):
    """Finds the goals in the visual tokens. Its loss ends the long plateau at the start of training."""

    def __init__(self, width: int, goals: int = 2) -> None:
        super().__init__()
        self.attention, self.position = nn.Linear(width, goals), nn.Linear(width, 3 * goals)

    def weights(self, visual: Tensor) -> Tensor:
        """(samples, tokens, goals): where it looks."""
        return self.attention(F.rms_norm(visual, visual.shape[-1:])).softmax(dim=1)

    def forward(self, visual: Tensor) -> Tensor:
        positions = self.position(F.rms_norm(visual, visual.shape[-1:])).unflatten(-1, (-1, 3))
        return (self.weights(visual)[..., None] * positions).sum(dim=1)


class Scratch(Recipe):
    """What the two recipes without a base share."""

    least_span, short_chunks = 1e-4, True
    pruned_keeps: tuple[float, ...] = (0.5, 0.5, 0.75)
    base_shape = SHAPE

    def __init__(self, source: Source) -> None:
        super().__init__()
        self.text = Text.of_words([wording for task in source.tasks for wording in task])
        proprio_values = 0 if source.space.proprio == "none" else PROPRIO_VALUES
        shape = replace(self.base_shape, vocabulary=self.text.tokenizer.get_vocab_size(), proprio_values=proprio_values)
        self.model, self.locator, self.offsets = untrained_model(shape), Locator(shape.width), nn.Linear(shape.width, 6)
        self.checkpoint_bytes = 2 * sum(parameter.nbytes for parameter in self.parameters())

    def fit_statistics(self, labels: Array, stats: dict[str, Any]) -> None:
        self.middle_m = np.ma.masked_invalid(labels["goals_m"]).mean(axis=0).filled(0)

    def optimisers(self) -> list[torch.optim.Optimizer]:
        """Muon for the hidden matrices; AdamW for embeddings, gains, biases and the narrow ends."""
        hidden = {
            module.weight: None
            for module in self.modules()
            if isinstance(module, nn.Linear) and min(module.weight.shape) >= 32
        }
        rest = [parameter for parameter in self.parameters() if parameter not in hidden]
        return [
            torch.optim.Muon(list(hidden), lr=MUON_RATE, weight_decay=0.02),
            torch.optim.AdamW(rest, lr=ADAM_RATE, betas=(0.9, 0.98), weight_decay=0.0, fused=True),
        ]

    def rate_share(self, step: int, done_share: float) -> float:
        return min((step + 1) / WARM_UP_STEPS, 1, (1 - done_share) / DECAY_SHARE)

    def vary(self, batch: Batch) -> tuple[Array | Tensor, Tensor | None, Tensor]:
        """The pixels and proprio to train on, and how far the goals have moved in them."""
        raise NotImplementedError

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        model, rng = self.model, np.random.default_rng(batch.seeds[0])
        keep = rng.choice(self.pruned_keeps) if rng.random() < PRUNED_BATCH_SHARE else 1.0
        pixels, proprio, moved_m = self.vary(batch)
        prompt = model.prompt(tensor(model, batch.token_ids))
        visual = model.encode_images(torch.as_tensor(pixels, device=model.device))
        kept = model.select_tokens(visual, prompt, view_quotas(keep, pixels.shape[1], model.shape.view_tokens, None))
        states = model.run_llm(visual, kept, prompt, proprio)
        loss = l1(model.head(states), tensor(model, batch.actions))

        goals_m = batch.labels["goals_m"]
        places = tensor(model, (goals_m - self.middle_m) / HINT_UNIT_M)
        offsets = tensor(model, (goals_m - batch.labels["proprio"][:, None, :3]) / HINT_UNIT_M)
        places = places + moved_m[..., None, :] / HINT_UNIT_M
        hints = self.location_loss(visual[:, : model.shape.view_tokens], prompt, batch, places)
        return loss, loss + HINT_WEIGHT * (hints + l1(self.offsets(states.mean(1)), offsets.flatten(1)))

    def location_loss(self, visual: Tensor, prompt: Prompt, batch: Batch, places: Tensor) -> Tensor:
        return l1(self.locator(visual), places)

    def limit_gradients(self) -> None:
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)

    def write(self, folder: Path, stats: dict[str, Any], space: ActionSpace) -> None:
        export.write_checkpoint(folder, self.model, self.text, stats, space)


class FewLayouts(Scratch):
    """For recordings, whose hundred or so layouts a network would learn by heart.

    A shifted scene view looks like the same scene somewhere else, where the same twists are right. How far the
    tool would then be moved is a linear map that the locator's loss finds, so no camera needs calibrating.
    """

    least_span = 0.2  # scaled up to -1..1, a wrist's tremor would tell the episodes apart

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.motion = nn.Parameter(torch.zeros(2, 3))  # in HINT_UNIT_M for the largest shift along each image axis

    def fit_statistics(self, labels: Array, stats: dict[str, Any]) -> None:
        super().fit_statistics(labels, stats)
        self.proprio_span = tensor(self.model, Quantiles.of(stats["proprio"], PROPRIO_VALUES).span)

    def vary(self, batch: Batch) -> tuple[Array, Tensor | None, Tensor]:
        draws = batch.draws(batch.pixels.shape[1], augment.DRAWS)
        moved_m = HINT_UNIT_M * tensor(self.model, draws[:, 0, :2]) @ self.motion
        draws[:, 0] *= SCENE_DRAWS
        draws[:, 1:] *= WRIST_DRAWS
        pixels = augment.augmented(batch.pixels, draws)
        if batch.proprio is None:
            return pixels, None, moved_m
        change = tensor(self.model, batch.draws(PROPRIO_VALUES) * PROPRIO_NOISE) + F.pad(moved_m.detach(), (0, 5))
        return pixels, (tensor(self.model, batch.proprio) + 2 * change / self.proprio_span).clamp(-1, 1), moved_m
