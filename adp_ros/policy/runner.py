"""One forward pass, with everything fixed but the values of its frames, proprio, prompt and pruning state.

A runner keeps nothing from one call to the next, so all sessions share it.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeAlias

import torch
from torch import Tensor

from adp_ros.control.poses import Array
from adp_ros.policy.model import Model, ModelOutputs, Prompt, RunTowers, run_in_turn
from adp_ros.policy.preprocess import fitter
from adp_ros.policy.pruning import PruningCall, PruningMethod, Quotas
from adp_ros.policy.pruning.checks import StateLayout, check_layout_kept, select_checked
from adp_ros.policy.stage_timer import StageTimer

if TYPE_CHECKING:
    from adp_ros.policy.graphs import GraphMemory

Outputs: TypeAlias = tuple[Tensor, Tensor | None]  # (1, 8, 7) normalised actions, and the kept tokens' indices


@dataclass(frozen=True)
class PassSpec:
    """With the prompt's length, all that is fixed in a runner."""

    frame_sizes: tuple[tuple[int, ...], ...]  # height and width, per view
    center_crop: bool
    has_proprio: bool
    quotas: Quotas | None  # None in a full call
    method_class: type[PruningMethod]
    state_layout: StateLayout | None


class Runner:
    """Inputs are each view after the JPEG step, then normalised (1, values) float32 proprio if the pass has any."""

    def __init__(self, model: Model, prompt: Prompt, spec: PassSpec) -> None:
        self.model = model
        self.prompt = prompt  # the caller may replace it with another of the same length
        self.spec = spec
        self.last_pass: ModelOutputs | None = None  # with the results of each stage, for the self-check
        self.timer = StageTimer(model.device)
        self._fitters = [
            fitter(size, model.shape.image_size, spec.center_crop, model.device) for size in spec.frame_sizes
        ]

    def __call__(self, inputs: Sequence[Array], method: PruningMethod) -> Outputs:
        """The outputs are on the host."""
        actions, answer = self.forward(self.to_device(inputs), method)
        return actions.cpu(), None if answer is None else answer.cpu()

    def capture(self, method: PruningMethod, shared: "GraphMemory") -> None:
        """Record the pass, leaving the method's state as it is. A plain runner has nothing to record."""

    def drop_graph(self) -> None:
        """Call the model itself from now on. A plain runner already does."""

    def to_device(self, inputs: Sequence[Array]) -> list[Tensor]:
        return [torch.as_tensor(values, device=self.model.device) for values in inputs]

    def prepare(self, inputs: Sequence[Tensor]) -> tuple[Tensor, Tensor | None]:
        """The model's pixels and proprio."""
        pixels = torch.stack([fit(frame) for fit, frame in zip(self._fitters, inputs, strict=False)])
        proprio = inputs[-1] if self.spec.has_proprio else None
        return pixels[None], proprio

    def pruning_call(self, visual: Tensor, proprio: Tensor | None) -> PruningCall:
        whole_views = (self.model.shape.view_tokens,) * len(self.spec.frame_sizes)
        return PruningCall(self.model, visual[0], self.prompt, proprio, self.spec.quotas or whole_views)

    def forward(self, inputs: Sequence[Tensor], method: PruningMethod, run_towers: RunTowers = run_in_turn) -> Outputs:
        self.timer.start()
        pixels, proprio = self.prepare(inputs)
        self.timer.end_stage("preprocessing")

        visual = self.model.encode_images(pixels, run_towers)
        self.timer.end_stage("vision")

        call = self.pruning_call(visual, proprio)
        answer = None
        kept = None
        if self.spec.quotas is not None:
            answer = select_checked(method, call)
            # An index out of range would end the CUDA context. The caller refuses the answer once it is on the host.
            kept = answer.clamp(0, len(call.visual) - 1)
        self.timer.end_stage("scoring")

        states = method.run_llm(call, kept)
        actions = self.model.head(states).float()
        self.timer.end_stage("llm")

        method.observe(call, kept)
        check_layout_kept(method, self.spec.state_layout, self.model.device)
        kept_batch = None if kept is None else kept[None]
        self.last_pass = ModelOutputs(actions, kept_batch, visual, states)
        return actions, answer


class UncompiledRunner(Runner):
    """The plain path through a model whose blocks are compiled. Compiled code runs only where it was checked."""

    def __call__(self, inputs: Sequence[Array], method: PruningMethod) -> Outputs:
        with torch.compiler.set_stance("force_eager"):
            return super().__call__(inputs, method)
