"""One forward pass with all fixed but the values of its frames and proprio."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

import torch
from torch import Tensor

from adp_ros.control.poses import Array
from adp_ros.policy.model import Model, ModelOutputs, Prompt, Together, in_turn
from adp_ros.policy.preprocess import fitter
from adp_ros.policy.pruning import Quotas
from adp_ros.policy.stopwatch import Stopwatch

Outputs: TypeAlias = tuple[Tensor, Tensor | None]  # normalised actions, kept tokens


@dataclass(frozen=True)
class Job:
    """With the prompt, all that decides a pass's shapes."""

    frame_sizes: tuple[tuple[int, ...], ...]  # height and width, per view
    center_crop: bool
    has_proprio: bool
    quotas: Quotas | None


class Runner:
    """Inputs are each view after the JPEG step, then normalised (1, values) float32 proprio if the job has any."""

    def __init__(self, model: Model, prompt: Prompt, job: Job) -> None:
        self.model = model
        self.prompt = prompt
        self.job = job
        self.last_pass: ModelOutputs | None = None  # with the results of each stage, for the self-check
        self.stopwatch = Stopwatch(model.device)
        self._fitters = [
            fitter(size, model.shape.image_size, job.center_crop, model.device) for size in job.frame_sizes
        ]

    def __call__(self, inputs: Sequence[Array]) -> Outputs:
        """The outputs last until the next call."""
        return self.forward(self.to_device(inputs))

    def drop_graph(self) -> None:
        """Call the model itself from now on. A plain runner already does."""

    def to_device(self, inputs: Sequence[Array]) -> list[Tensor]:
        return [torch.as_tensor(values, device=self.model.device) for values in inputs]

    def prepare(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
        """The model's pixels and proprio."""
        pixels = torch.stack([fit(frame) for fit, frame in zip(self._fitters, inputs, strict=False)])
        return pixels[None], inputs[-1] if self.job.has_proprio else None

    def forward(self, inputs: Sequence[Tensor], together: Together = in_turn) -> Outputs:
        end_stage = self.stopwatch.start()
        pixels, proprio = self.prepare(inputs)
        end_stage("preprocessing")
        outputs: ModelOutputs = self.model(pixels, self.prompt, proprio, self.job.quotas, end_stage, together)
        self.last_pass = outputs
        return outputs.actions, outputs.kept
