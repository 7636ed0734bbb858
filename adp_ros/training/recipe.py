"""What the trainer needs to know about a way to train."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from adp_ros.control.action_space import ActionSpace
from adp_ros.control.poses import Array
from adp_ros.policy.model import Model
from adp_ros.policy.text import Text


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
        return np.stack([np.random.default_rng([seed, *shape]).uniform(-1, 1, shape) for seed in self.seeds])


def tensor(model: Model, values: Array) -> Tensor:
    return torch.as_tensor(values, dtype=torch.float32 if values.dtype.kind == "f" else None, device=model.device)


def predict(model: Model, batch: Batch, pixels: Array) -> Tensor:
    proprio = None if batch.proprio is None else tensor(model, batch.proprio)
    actions: Tensor = model(tensor(model, pixels), model.prompt(tensor(model, batch.token_ids)), proprio, None)[0]
    return actions


def l1(values: Tensor, targets: Tensor) -> Tensor:
    """The mean error, in which a NaN target counts as none."""
    return ((values - targets.nan_to_num()).abs() * targets.isfinite()).mean()


class Recipe(nn.Module, ABC):
    """The parameters that require a gradient are what it trains, and all that a resumed run restores."""

    model: Model
    text: Text
    least_span: float  # see `samples.statistics`
    short_chunks: bool  # whether an episode's last 7 steps start samples too
    checkpoint_bytes: int

    def trained(self) -> dict[str, nn.Parameter]:
        return {name: parameter for name, parameter in self.named_parameters() if parameter.requires_grad}

    def widen(self, stats: dict[str, Any]) -> dict[str, Any]:
        """The statistics to train with, from those of the data."""
        return stats

    def fit_statistics(self, labels: Array, stats: dict[str, Any]) -> None:
        """Look at the whole data set, before the first step."""

    @abstractmethod
    def optimisers(self) -> list[torch.optim.Optimizer]: ...

    @abstractmethod
    def rate_share(self, step: int, done_share: float) -> float:
        """Of each optimiser's learning rate."""

    @abstractmethod
    def losses(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The actions' L1, and what to minimise."""

    def limit_gradients(self) -> None:
        """Called before each update."""

    @abstractmethod
    def write(self, folder: Path, stats: dict[str, Any], space: ActionSpace) -> None: ...
