"""The bundled policy's recipe: several tasks in one scene, which only the instruction tells apart."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from adp_ros.policy import pruning
from adp_ros.policy.model import Prompt
from adp_ros.policy.preprocess import fitter
from adp_ros.training.recipe import Batch, l1, tensor
from adp_ros.training.samples import Source
from adp_ros.training.tiny import shape
from adp_ros.training.tiny.scratch import Locator, Scratch

RANKING_WEIGHT = 0.05  # beside the hints


class Instructed(Scratch):
    """Each task has its own pair of the locator's goals, and ADP's scores learn to favour where that pair looks.

    That stands in for what a large model's pre-training gives its scores. It never sees a pruned batch, so for
    it, as for OFT, pruning is training-free.
    """

    pruned_keeps = (1.0,)
    base_shape = replace(
        shape.SHAPE,
        towers=(replace(shape.SHAPE.towers[0], blocks=2), shape.SHAPE.towers[1]),
        width=128,
        mlp_width=256,
        layers=4,
        heads=4,
    )

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.locator = Locator(self.model.shape.width, goals=2 * len(source.tasks))

    def vary(self, batch: Batch) -> tuple[Tensor, Tensor | None, Tensor]:
        """The live crop, on the device and in one pass: the samples stand in for channels."""
        model, size = self.model, self.model.shape.image_size
        pixels = torch.as_tensor(batch.pixels, device=model.device).movedim((0, 1), (2, 3))
        cropped = fitter((size, size), size, True, model.device)(pixels.flatten(2)).reshape(pixels.shape)
        proprio = None if batch.proprio is None else tensor(model, batch.proprio)
        return cropped.movedim((2, 3), (0, 1)), proprio, torch.zeros(3, device=model.device)

    def location_loss(self, visual: Tensor, prompt: Prompt, batch: Batch, places: Tensor) -> Tensor:
        own = tensor(self.model, 2 * batch.labels["task"].astype(np.int64)[:, None] + np.arange(2))
        looks = self.locator.weights(visual).detach().take_along_dim(own[:, None], dim=2).mean(dim=2)
        ranking = F.cross_entropy(pruning.scores(visual, prompt.score_vector, self.model.shape.norm_eps), looks)
        return l1(self.locator(visual).take_along_dim(own[..., None], dim=1), places) + RANKING_WEIGHT * ranking
