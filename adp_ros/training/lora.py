"""OFT's fine-tuning recipe: LoRA on the towers, the projector and Llama, and the two heads trained in full."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array
from adp_ros.datasets.trained_on import TrainedOn
from adp_ros.errors import AdpError
from adp_ros.policy.checkpoint import BASE_FILES, HEAD, PROPRIO, REFETCH, Checkpoint, locate
from adp_ros.policy.head import Head
from adp_ros.policy.llama import Layer
from adp_ros.policy.model import Model
from adp_ros.policy.precision import Precision, choose_precision
from adp_ros.policy.shape import SHAPE_7B
from adp_ros.policy.text import Text
from adp_ros.policy.towers import Block, Mlp
from adp_ros.policy.weights import LLAMA, load_model, stored_names
from adp_ros.training import adapters, augment, export, inherit, recordings
from adp_ros.training.folder import RunFolder
from adp_ros.training.options import RecipeDefaults, TrainingOptions, TrainingPlan
from adp_ros.training.process_group import ProcessGroup
from adp_ros.training.recipe import Batch, Recipe, RecipeSetup, StartingPoint, l1, predict, to_tensor, untrainable
from adp_ros.training.samples import PROPRIO_VALUES, SampleSource

PUBLIC_BASE = "openvla/openvla-7b"
DEFAULT_HOURS = 10.0
DEFAULT_BATCH_PER_PROCESS = 8
DEFAULT_SNAPSHOTS = 3
IMAGES_PER_MICRO_BATCH = 8  # which fit in 24 GB

LEARNING_RATE = 5e-4
DECAY_AT_SHARE = 2 / 3
DECAY_FACTOR = 0.1
# Adam's first steps move every weight by the whole rate, which would undo a trained head. Whichever ends first counts.
WARM_UP_STEPS = 100
WARM_UP_SHARE = 0.1


class LoraSetup(RecipeSetup):
    def __init__(self, options: TrainingOptions) -> None:
        super().__init__(options)
        self._base_name = options.base or PUBLIC_BASE

    def precision(self, device: torch.device) -> Precision:
        precision = choose_precision(self.options.dtype, device)
        if precision.lossy:
            raise untrainable(self._base_name, precision)
        if self._base_name == PUBLIC_BASE and self.options.compute == "auto" and device.type == "cpu":
            raise AdpError(
                f"{PUBLIC_BASE} needs an NVIDIA GPU with 24 GB, and torch sees none. --base tiny trains on a CPU."
            )
        return precision

    def defaults(self, group: ProcessGroup) -> RecipeDefaults:
        batch = DEFAULT_BATCH_PER_PROCESS * group.size
        return RecipeDefaults(batch, hours=DEFAULT_HOURS, snapshots=DEFAULT_SNAPSHOTS)

    def sample_source(self, plan: TrainingPlan) -> SampleSource:
        episodes = recordings.read_episodes(self.options)
        return recordings.source(episodes, TrainedOn.read(locate(self._base_name, BASE_FILES)))

    def starting_point(
        self, source: SampleSource, folder: RunFolder, device: torch.device, precision: Precision
    ) -> StartingPoint:
        base = open_base(self._base_name, source.space)
        identity = f"the checkpoint with hash {base.fingerprint()}"
        ranges = None
        note = ""
        # A run that began with the data's statistics alone must keep them.
        if folder.saved_option("--base") != identity:
            as_stored = Checkpoint(base.folder, needs_head=False)
            ranges, note = inherit.read_base_ranges(as_stored, source.space, self.options.stats_key)
        if ranges:
            identity += " and its statistics"  # which also keeps an earlier release from resuming it with others
        return StartingPoint(identity, lambda: LoraRecipe(base, load_model(base, device, precision), ranges), note)

    def default_micro_batch(self, plan: TrainingPlan, source: SampleSource) -> int:
        return IMAGES_PER_MICRO_BATCH // len(source.space.views)


def open_base(name: str, space: ActionSpace) -> Checkpoint:
    """With an untrained head and proprio projector where it has none, as openvla/openvla-7b has not."""
    base = Checkpoint(locate(name, BASE_FILES), needs_head=False)
    if f"{LLAMA}.embed_tokens.weight" not in base.shapes:
        raise AdpError(f"{base.folder} has no Llama embeddings, so it is not a whole OpenVLA model. {REFETCH}")
    width = base.shapes[f"{LLAMA}.embed_tokens.weight"][1]
    if space.proprio == "none" or base.shapes.get(f"{PROPRIO}.fc1.weight") != (width, PROPRIO_VALUES):
        unusable = [stored for stored in base.shapes if stored.startswith(PROPRIO)]
        for stored in unusable:
            del base.shapes[stored]
            del base.tensors[stored]

    untrained = nn.ModuleDict()
    if not any(stored.startswith(HEAD) for stored in base.shapes):
        untrained["head"] = Head(replace(SHAPE_7B, width=width, head_width=width))
    if space.proprio != "none" and f"{PROPRIO}.fc1.weight" not in base.shapes:
        untrained["proprio"] = Mlp(PROPRIO_VALUES, width, width)
    for ours, value in untrained.state_dict().items():
        (stored,) = stored_names(ours)
        base.shapes[stored] = tuple(value.shape)
        base.tensors[stored] = value.detach  # a checkpoint holds a function that reads each tensor
    return base


class LoraRecipe(Recipe):
    min_span = 1e-4
    uses_partial_chunks = False

    def __init__(self, base: Checkpoint, model: Model, ranges: inherit.BaseRanges | None = None) -> None:
        """`model` holds the base's weights. With `ranges`, training starts from the base's actions."""
        super().__init__()
        self._ranges = ranges
        self.base = base
        self.model = model
        self.text = Text.load(base)
        self.adapters = adapters.add(model)
        model.head.float().requires_grad_()
        if model.proprio is not None:
            model.proprio.float().requires_grad_()
        _enable_gradient_checkpointing(model)
        shard_bytes = sum(path.stat().st_size for path in base.folder.glob("model*.safetensors"))
        trained_bytes = sum(parameter.nbytes for parameter in self.trained_parameters().values())
        self.checkpoint_bytes = shard_bytes + trained_bytes

    def widen_statistics(self, stats: dict[str, Any]) -> dict[str, Any]:
        return self._ranges.widen(stats) if self._ranges else stats

    def fit_statistics(self, labels: Array, stats: dict[str, Any]) -> None:
        if self._ranges:
            self._ranges.fold(self.model, stats)

    def optimisers(self) -> list[torch.optim.Optimizer]:
        # The fused form needs no temporary copies of the weights.
        return [torch.optim.AdamW(self.trained_parameters().values(), lr=LEARNING_RATE, fused=True)]

    def learning_rate_factor(self, step: int, done_share: float) -> float:
        if done_share >= DECAY_AT_SHARE:
            return DECAY_FACTOR
        if self._ranges is None:
            return 1
        warmed_share = max((step + 1) / WARM_UP_STEPS, done_share / WARM_UP_SHARE)
        return min(warmed_share, 1)

    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        views = batch.pixels.shape[1]
        pixels = augment.augmented(batch.pixels, batch.draws(views, augment.DRAWS))
        loss = l1(predict(self.model, batch, pixels), to_tensor(self.model, batch.actions))
        return loss, loss

    @torch.no_grad()
    def write(self, folder: Path, stats: dict[str, Any], space: ActionSpace) -> None:
        trained_in_full = {}
        for ours, parameter in self.model.named_parameters():
            if ours.startswith(("head", "proprio")):
                (stored,) = stored_names(ours)
                trained_in_full[stored] = parameter

        def change(name: str, value: Tensor) -> Tensor:
            if name in self.adapters:
                return adapters.merged(value.to(self.model.device), self.adapters[name])
            return trained_in_full.get(name, value)

        export.write_changed(folder, self.base, change, stats, space)
        adapters.write(folder / "lora_adapter", self.adapters)


def _enable_gradient_checkpointing(model: Model) -> None:
    """Each block keeps only its input, and runs again in the backward pass."""
    for block in model.modules():
        if isinstance(block, Block | Layer):
            forward = partial(checkpoint, block.forward, use_reentrant=False, preserve_rng_state=False)
            block.forward = forward  # type: ignore[method-assign]
