"""The interface of a way to train.

A `RecipeSetup` makes the choices that come before the model is loaded. It leads to a `Recipe`, which holds the model.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.policy.model import Model
from adp_ros.policy.precision import Precision
from adp_ros.policy.text import Text
from adp_ros.training.folder import RunFolder
from adp_ros.training.options import RecipeDefaults, TrainingOptions, TrainingPlan
from adp_ros.training.process_group import ProcessGroup
from adp_ros.training.samples import SampleSource


@dataclass(frozen=True)
class Batch:
    """Samples whose prompts are equally long. Attention is unmasked, so padding would change the actions."""

    pixels: Array  # (samples, views, size, size, 3), not yet cropped
    token_ids: Array
    proprio: Array | None  # normalised
    actions: Array  # normalised; NaN past an episode's end
    labels: Array  # as recorded
    seeds: Array  # one a sample, so that its random changes do not depend on how a step is split

    def draws(self, *shape: int) -> Array:
        """(samples, *shape) random numbers from -1 to 1."""
        generators = [np.random.default_rng([seed, *shape]) for seed in self.seeds]
        return np.stack([generator.uniform(-1, 1, shape) for generator in generators])


def to_tensor(model: Model, values: Array) -> Tensor:
    """On the model's device, with real numbers as float32."""
    dtype = torch.float32 if values.dtype.kind == "f" else None
    return torch.as_tensor(values, dtype=dtype, device=model.device)


def predict(model: Model, batch: Batch, pixels: Array) -> Tensor:
    """The normalised actions, unpruned. `pixels` are the batch's, once cropped."""
    proprio = None if batch.proprio is None else to_tensor(model, batch.proprio)
    prompt = model.prompt(to_tensor(model, batch.token_ids))
    actions: Tensor = model(to_tensor(model, pixels), prompt, proprio, None)[0]
    return actions


def l1(values: Tensor, targets: Tensor) -> Tensor:
    """The mean error, in which a NaN target counts as no error."""
    return ((values - targets.nan_to_num()).abs() * targets.isfinite()).mean()


class Recipe(nn.Module, ABC):
    """The parameters that require a gradient are what it trains, and all that a resumed run restores.

    A saved run holds their names and their order, so a change to either keeps it from resuming.
    """

    model: Model
    text: Text
    min_span: float  # see `samples.statistics`
    uses_partial_chunks: bool  # whether an episode's last 7 steps start samples too
    checkpoint_bytes: int

    def trained_parameters(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def widen_statistics(self, stats: dict[str, Any]) -> dict[str, Any]:
        """The statistics to train with, from those of the data."""
        return stats

    def fit_statistics(self, labels: Array, stats: dict[str, Any]) -> None:
        """Look at the whole data set, before the first step."""

    @abstractmethod
    def optimisers(self) -> list[torch.optim.Optimizer]: ...

    @abstractmethod
    def learning_rate_factor(self, step: int, done_share: float) -> float:
        """The schedule: each optimiser's learning rate is multiplied by this."""

    @abstractmethod
    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The actions' L1, and what to minimise."""

    def clip_gradients(self) -> None:
        """Called before each update."""

    @abstractmethod
    def write(self, folder: Path, stats: dict[str, Any], space: ActionSpace) -> None:
        """Write a checkpoint. `stats` maps a data set's name to its statistics."""


@dataclass(frozen=True)
class StartingPoint:
    """The weights that a run starts from. They are loaded only once the run is known to match its folder."""

    identity: str  # changes if the weights do
    load: Callable[[], Recipe]
    note: str = ""  # for the user


class RecipeSetup(ABC):
    """A run calls these methods in the order in which they stand here."""

    def __init__(self, options: TrainingOptions) -> None:
        self.options = options

    def compute(self) -> str:
        """The torch device, or `auto`."""
        return self.options.compute

    @abstractmethod
    def precision(self, device: torch.device) -> Precision:
        """That of the frozen weights."""

    def step_dtype(self, device: torch.device) -> torch.dtype:
        """That of the matrix products in a training step."""
        return self.precision(device).dtype

    @abstractmethod
    def defaults(self, group: ProcessGroup) -> RecipeDefaults: ...

    @abstractmethod
    def sample_source(self, plan: TrainingPlan) -> SampleSource: ...

    @abstractmethod
    def starting_point(
        self, source: SampleSource, folder: RunFolder, device: torch.device, precision: Precision
    ) -> StartingPoint: ...

    def default_micro_batch(self, plan: TrainingPlan, source: SampleSource) -> int:
        """How many samples are in memory at once."""
        return plan.batch


def untrainable(base: str, precision: Precision) -> AdpError:
    return AdpError(f"{base} does not train in {precision.name}. Leave out --dtype.")
