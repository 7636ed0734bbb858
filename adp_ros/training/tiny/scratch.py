"""What the tiny policy's two recipes share: every weight from scratch, and auxiliary losses on the goals' places."""

from abc import abstractmethod
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.policy.model import Prompt
from adp_ros.policy.precision import Precision, choose_precision
from adp_ros.policy.pruning import view_quotas
from adp_ros.policy.text import Text
from adp_ros.training import export
from adp_ros.training.folder import RunFolder
from adp_ros.training.options import TrainingOptions
from adp_ros.training.recipe import Batch, Recipe, RecipeSetup, StartingPoint, l1, to_tensor, untrainable
from adp_ros.training.samples import PROPRIO_VALUES, SampleSource
from adp_ros.training.tiny import TINY
from adp_ros.training.tiny.goals import GOALS
from adp_ros.training.tiny.shape import SHAPE, untrained_model

CPU_BATCH = 32
PRUNED_BATCH_SHARE = 0.3
MUON_LEARNING_RATE = 0.006
ADAM_LEARNING_RATE = 0.002
MIN_MUON_WIDTH = 32  # of a matrix's narrower side
MAX_GRADIENT_NORM = 1.0
WARM_UP_STEPS = 50
DECAY_SHARE = 0.6  # the last part of a run, over which the learning rate falls to 0
AUXILIARY_WEIGHT = 0.5
GOAL_UNIT_M = 0.1  # in which the auxiliary losses measure


class Locator(nn.Module):
    """Finds the goals in the visual tokens. Its loss ends the long plateau at the start of training."""

    def __init__(self, width: int, goals: int) -> None:
        super().__init__()
        self.attention = nn.Linear(width, goals)
        self.position = nn.Linear(width, 3 * goals)

    def weights(self, visual: Tensor) -> Tensor:
        """(samples, tokens, goals): where it looks."""
        return self.attention(F.rms_norm(visual, visual.shape[-1:])).softmax(dim=1)

    def forward(self, visual: Tensor) -> Tensor:
        """(samples, goals, 3), in GOAL_UNIT_M from each goal's mean position."""
        positions = self.position(F.rms_norm(visual, visual.shape[-1:])).unflatten(-1, (-1, 3))
        return (self.weights(visual)[..., None] * positions).sum(dim=1)


class TinyRecipe(Recipe):
    """The model trains beside two auxiliary heads, `locator` and `offsets`, which are not saved with it."""

    min_span = 1e-4
    uses_partial_chunks = True
    base_shape = SHAPE
    pruned_keeps: tuple[float, ...]  # a pruned batch draws its keep from these

    def __init__(self, source: SampleSource) -> None:
        super().__init__()
        self.text = Text.of_words(list(chain.from_iterable(source.tasks)))
        proprio_values = 0 if source.space.proprio == "none" else PROPRIO_VALUES
        shape = replace(self.base_shape, vocabulary=self.text.tokenizer.get_vocab_size(), proprio_values=proprio_values)
        self.model = untrained_model(shape)
        self.locator = Locator(shape.width, GOALS)
        self.offsets = nn.Linear(shape.width, 3 * GOALS)  # from the tool to each goal
        self.checkpoint_bytes = 2 * sum(parameter.nbytes for parameter in self.parameters())

    def fit_statistics(self, labels: Array, stats: dict[str, Any]) -> None:
        self.mean_goals_m = np.ma.masked_invalid(labels["goals_m"]).mean(axis=0).filled(0)

    def optimisers(self) -> list[torch.optim.Optimizer]:
        """Muon for the hidden matrices; AdamW for embeddings, gains, biases and the narrow ends."""
        hidden = []
        for module in self.modules():
            if isinstance(module, nn.Linear) and min(module.weight.shape) >= MIN_MUON_WIDTH:
                hidden.append(module.weight)
        hidden_ids = {id(weight) for weight in hidden}
        rest = [parameter for parameter in self.parameters() if id(parameter) not in hidden_ids]
        return [
            torch.optim.Muon(hidden, lr=MUON_LEARNING_RATE, weight_decay=0.02),
            torch.optim.AdamW(rest, lr=ADAM_LEARNING_RATE, betas=(0.9, 0.98), weight_decay=0.0, fused=True),
        ]

    def learning_rate_factor(self, step: int, done_share: float) -> float:
        warm_up = (step + 1) / WARM_UP_STEPS
        decay = (1 - done_share) / DECAY_SHARE
        return min(warm_up, 1, decay)

    @abstractmethod
    def inputs(self, batch: Batch) -> tuple[Array | Tensor, Tensor | None, Tensor]:
        """The pixels and proprio to train on, and how many metres the goals have moved in them."""

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        model = self.model
        rng = np.random.default_rng(batch.seeds[0])
        keep = 1.0
        if rng.random() < PRUNED_BATCH_SHARE:
            keep = rng.choice(self.pruned_keeps)
        pixels, proprio, moved_m = self.inputs(batch)
        prompt = model.prompt(to_tensor(model, batch.token_ids))
        quotas = view_quotas(keep, pixels.shape[1], model.shape.view_tokens, None)
        with _fastest_attention():
            visual = model.encode_images(torch.as_tensor(pixels, device=model.device))
            kept = model.select_tokens(visual, prompt, quotas)
            states = model.run_llm(visual, kept, prompt, proprio)
        loss = l1(model.head(states), to_tensor(model, batch.actions))

        goals_m = batch.labels["goals_m"]
        places = to_tensor(model, (goals_m - self.mean_goals_m) / GOAL_UNIT_M)
        places = places + moved_m[..., None, :] / GOAL_UNIT_M
        scene_tokens = visual[:, : model.shape.view_tokens]
        location_loss = self.location_loss(scene_tokens, prompt, batch, places)

        tool_m = batch.labels["proprio"][:, None, :3]
        offsets = to_tensor(model, (goals_m - tool_m) / GOAL_UNIT_M)
        offset_loss = l1(self.offsets(states.mean(1)), offsets.flatten(1))
        return loss, loss + AUXILIARY_WEIGHT * (location_loss + offset_loss)

    def location_loss(self, visual: Tensor, prompt: Prompt, batch: Batch, places: Tensor) -> Tensor:
        return l1(self.locator(visual), places)

    def clip_gradients(self) -> None:
        nn.utils.clip_grad_norm_(self.model.parameters(), MAX_GRADIENT_NORM)

    def write(self, folder: Path, stats: dict[str, Any], space: ActionSpace) -> None:
        export.write_checkpoint(folder, self.model, self.text, stats, space)


def _fastest_attention() -> AbstractContextManager[Any]:
    """In bfloat16, a CPU's fused kernel is several times slower for the gradient than two plain matrix products."""
    return sdpa_kernel(SDPBackend.MATH) if torch.is_autocast_enabled("cpu") else nullcontext()


class TinySetup(RecipeSetup):
    def __init__(self, options: TrainingOptions) -> None:
        super().__init__(options)
        if options.stats_key:
            raise AdpError(
                f"--stats-key is for a large base. {TINY} starts from scratch or from its own. Leave it out."
            )

    def precision(self, device: torch.device) -> Precision:
        dtype = "float32" if self.options.dtype == "auto" else self.options.dtype
        precision = choose_precision(dtype, device)
        if precision.name != "float32":
            raise untrainable(TINY, precision)
        return precision

    def step_dtype(self, device: torch.device) -> torch.dtype:
        """A CPU that lacks the instructions emulates bfloat16, which is slower than float32."""
        has_instructions = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
        return torch.bfloat16 if has_instructions and self.options.dtype == "auto" else torch.float32

    def starting_point(
        self, source: SampleSource, folder: RunFolder, device: torch.device, precision: Precision
    ) -> StartingPoint:
        return StartingPoint(TINY, lambda: self.make_recipe(source).to(device))

    @abstractmethod
    def make_recipe(self, source: SampleSource) -> TinyRecipe: ...
