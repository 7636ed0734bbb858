"""The bundled policy's recipe: several tasks in one scene, which only the instruction tells apart."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from adp_ros.errors import AdpError
from adp_ros.policy import pruning
from adp_ros.policy.model import Prompt
from adp_ros.policy.preprocess import fitter
from adp_ros.training.options import RecipeDefaults, TrainingOptions, TrainingPlan
from adp_ros.training.process_group import ProcessGroup
from adp_ros.training.recipe import Batch, l1, to_tensor
from adp_ros.training.samples import SampleSource
from adp_ros.training.tiny import expert_samples
from adp_ros.training.tiny.goals import GOALS
from adp_ros.training.tiny.scratch import CPU_BATCH, Locator, TinyRecipe, TinySetup
from adp_ros.training.tiny.shape import SHAPE

DEFAULT_FRAMES = 80_000
# Small batches learn more from each sample, and a GPU takes large ones in the same time.
CPU_SAMPLES = 384_000
GPU_SAMPLES = 1_500_000
GPU_BATCH = 512
# A short run collects fewer frames, so that it still sees each about twice.
MIN_USES_OF_A_FRAME = 2
MIN_DEFAULT_FRAMES = 16
MAX_FRAMES = 200_000  # 38 kB each, on disk
RANKING_WEIGHT = 0.05  # beside the locator's loss


class BundledSetup(TinySetup):
    def __init__(self, options: TrainingOptions) -> None:
        super().__init__(options)
        if options.frames and options.frames > MAX_FRAMES:
            raise AdpError(f"{options.frames} frames are more than a run can use. Use at most {MAX_FRAMES}.")

    def defaults(self, group: ProcessGroup) -> RecipeDefaults:
        is_on_gpu = group.device.type == "cuda"
        default_batch = GPU_BATCH if is_on_gpu else CPU_BATCH
        samples = GPU_SAMPLES if is_on_gpu else CPU_SAMPLES
        batch = self.options.batch or default_batch
        return RecipeDefaults(default_batch, steps=max(samples // batch, 1))

    def sample_source(self, plan: TrainingPlan) -> SampleSource:
        default_frames = DEFAULT_FRAMES
        if plan.steps:
            useful_frames = max(plan.steps * plan.batch // MIN_USES_OF_A_FRAME, MIN_DEFAULT_FRAMES)
            default_frames = min(useful_frames, DEFAULT_FRAMES)
        return expert_samples.source(self.options.frames or default_frames, plan.seed)

    def make_recipe(self, source: SampleSource) -> TinyRecipe:
        return BundledRecipe(source)


class BundledRecipe(TinyRecipe):
    """Each task has its own pair of the locator's goals, and ADP's scores learn to favour where that pair looks.

    That stands in for what a large model's pre-training gives its scores. It never sees a pruned batch, so for
    it, as for OFT, pruning is training-free.
    """

    pruned_keeps = (1.0,)
    base_shape = replace(
        SHAPE,
        towers=(replace(SHAPE.towers[0], blocks=2), SHAPE.towers[1]),
        width=128,
        mlp_width=256,
        layers=4,
        heads=4,
    )

    def __init__(self, source: SampleSource) -> None:
        super().__init__(source)
        self.locator = Locator(self.model.shape.width, GOALS * len(source.tasks))

    def inputs(self, batch: Batch) -> tuple[Tensor, Tensor | None, Tensor]:
        """The live crop, on the device and in one pass: the samples stand in for channels."""
        model = self.model
        size = model.shape.image_size
        crop = fitter((size, size), size, True, model.device)
        pixels = torch.as_tensor(batch.pixels, device=model.device)
        samples_last = pixels.movedim((0, 1), (2, 3))  # (size, size, samples, views, 3)
        cropped = crop(samples_last.flatten(2)).reshape(samples_last.shape)
        proprio = None if batch.proprio is None else to_tensor(model, batch.proprio)
        moved_m = torch.zeros(3, device=model.device)
        return cropped.movedim((2, 3), (0, 1)), proprio, moved_m

    def location_loss(self, visual: Tensor, prompt: Prompt, batch: Batch, places: Tensor) -> Tensor:
        tasks = batch.labels["task"].astype(np.int64)
        own_goals = to_tensor(self.model, GOALS * tasks[:, None] + np.arange(GOALS))  # (samples, GOALS)
        own_attention = self.locator.weights(visual).detach().take_along_dim(own_goals[:, None], dim=2)
        scores = pruning.scores(visual, prompt.score_vector, self.model.shape.norm_eps)
        ranking_loss = F.cross_entropy(scores, own_attention.mean(dim=2))
        found_places = self.locator(visual).take_along_dim(own_goals[..., None], dim=1)
        return l1(found_places, places) + RANKING_WEIGHT * ranking_loss
