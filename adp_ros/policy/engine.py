"""Run one forward pass: plainly on a CPU, and on CUDA compiled, captured in a graph and checked.

A runner is a pass with everything fixed but the values of its frames, its proprio and the pruning method's state.
An engine makes runners. They keep nothing from one call to the next, so all sessions share them.
"""

import logging
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias
from weakref import WeakSet

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.files import CACHE
from adp_ros.policy.llama import LayerStore
from adp_ros.policy.model import Model, ModelOutputs, Prompt, RunTowers, run_in_turn
from adp_ros.policy.precision import Precision
from adp_ros.policy.preprocess import fitter
from adp_ros.policy.pruning import PruningCall, PruningMethod, Quotas
from adp_ros.policy.pruning.checks import (
    StateLayout,
    check_layout_kept,
    scratch_copy,
    select_checked,
    state_tensors,
)
from adp_ros.policy.self_check import find_disagreement
from adp_ros.policy.stage_timer import StageTimer

# torch reads this when its compiler is first imported. Its own choice is in /tmp, which a restart empties.
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(CACHE / "compiled"))

MAX_VARIANTS = 64  # of one compiled function; torch's 8 is too few for several models in a process
# Not cuDNN's attention: it builds a plan for every new length, which would hold up each new instruction.
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
REPORT_IT = "Please report this with your torch version and GPU."

Outputs: TypeAlias = tuple[Tensor, Tensor | None]  # (1, 8, 7) normalised actions, and the kept tokens' indices


@dataclass(frozen=True)
class PassSpec:
    """With the prompt, all that is fixed in a runner."""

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
        self.prompt = prompt
        self.spec = spec
        self.last_pass: ModelOutputs | None = None  # with the results of each stage, for the self-check
        self.timer = StageTimer(model.device)
        self._fitters = [
            fitter(size, model.shape.image_size, spec.center_crop, model.device) for size in spec.frame_sizes
        ]

    def __call__(self, inputs: Sequence[Array], method: PruningMethod) -> Outputs:
        """The outputs last until the next call."""
        return self.forward(self.to_device(inputs), method)

    def capture(self, method: PruningMethod) -> None:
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


class GraphRunner(Runner):
    """Replays a pass as one CUDA graph: resize, both towers at once, pruning, Llama and head, in one launch.

    A graph reads and writes fixed memory. So the caller's inputs and pruning state are copied in before each replay,
    and the new state is copied out after it.
    """

    _graph: torch.cuda.CUDAGraph | None = None

    def capture(self, method: PruningMethod) -> None:
        from torch._inductor.cudagraph_trees import clear_cublas_manager  # slow to import, and only CUDA needs it

        # Captured on zeros and checked on real inputs, so a graph that ignored its inputs would be caught.
        blanks = [torch.zeros(height, width, 3, dtype=torch.uint8) for height, width in self.spec.frame_sizes]
        if self.spec.has_proprio:
            blanks.append(torch.zeros(1, self.model.shape.proprio_values))
        with torch.cuda.device(self.model.device):
            self._pinned_inputs = [blank.pin_memory() for blank in blanks]
            self._graph_inputs = [blank.to(self.model.device) for blank in blanks]
            self._side_stream = torch.cuda.Stream()
            graph = torch.cuda.CUDAGraph()
            self.forward(self._graph_inputs, scratch_copy(method))  # compiling cannot happen during capture
            recorded_method = scratch_copy(method)
            self._state_in = state_tensors(recorded_method)
            with (
                # After a failed capture, torch would leave the capture's stream as the current one.
                torch.cuda.stream(torch.cuda.current_stream()),
                # Graphs would otherwise share cuBLAS's scratch memory, and dropping one would free it under the others.
                clear_cublas_manager(),
                torch.cuda.graph(graph, stream=torch.cuda.Stream()),
            ):
                self._outputs = self.forward(self._graph_inputs, recorded_method, self._run_at_once)
            self._state_out = state_tensors(recorded_method)
        self._graph = graph

    def __call__(self, inputs: Sequence[Array], method: PruningMethod) -> Outputs:
        """Read the outputs before the next call: that wait is also what frees the pinned buffers."""
        if self._graph is None:
            return super().__call__(inputs, method)
        for values, pinned, graph_input in zip(inputs, self._pinned_inputs, self._graph_inputs, strict=True):
            np.copyto(pinned.numpy(), values)
            graph_input.copy_(pinned, non_blocking=True)
        for name, tensor in self._state_in.items():
            tensor.copy_(getattr(method, name))
        self._graph.replay()
        for name, tensor in self._state_out.items():
            setattr(method, name, tensor.clone())
        return self._outputs

    def drop_graph(self) -> None:
        self._graph = None

    def _run_at_once(self, first: Callable[[], Tensor], second: Callable[[], Tensor]) -> tuple[Tensor, Tensor]:
        """One tower's matrices are too small to fill a GPU."""
        main_stream = torch.cuda.current_stream()
        self._side_stream.wait_stream(main_stream)
        with torch.cuda.stream(self._side_stream):
            second_features = second()
        first_features = first()
        main_stream.wait_stream(self._side_stream)
        return first_features, second_features


class Engine:
    """The plain path."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.fallback_reason: str | None = None  # why the fast path was given up, if it was

    @property
    def is_compiled(self) -> bool:
        return False

    def runner(self, prompt: Prompt, spec: PassSpec, inputs: Sequence[Array], method: PruningMethod) -> Runner:
        """`inputs` and `method` serve to check a fast runner. The method's state is left as it is."""
        return Runner(self.model, prompt, spec)


class CompiledEngine(Engine):
    """Compiles one block of each kind, for any sequence length, and checks every runner against the plain path.

    Attention is unmasked, so padding to a fixed length would change the actions. Runners have exact lengths,
    and since the compiled code takes any length, a new instruction costs no compilation.

    The first runner that fails, or fails its check, puts the model and all its runners on the plain path for good.
    """

    def __init__(
        self,
        model: Model,
        precision: Precision,
        runner_class: type[Runner] = GraphRunner,
        backend: str | Callable[..., object] = "inductor",
    ) -> None:
        super().__init__(model)
        self._precision = precision
        self._runner_class = runner_class
        self._fast_runners: WeakSet[Runner] = WeakSet()
        self._compiled_blocks: list[nn.Module] = []
        # The compiler would rewrite int8 products to a kernel made for one token, 300 times slower on our hundreds.
        self._allow_rewrites = precision.name != "int8"
        try:
            self._compile_blocks(backend)
        except RuntimeError as error:  # as on a Python that the compiler does not support
            self._fall_back(f"torch's compiler does not run here ({_summary(error)}). {REPORT_IT}")

    @property
    def is_compiled(self) -> bool:
        return self.fallback_reason is None

    def runner(self, prompt: Prompt, spec: PassSpec, inputs: Sequence[Array], method: PruningMethod) -> Runner:
        if self.is_compiled and not method.static_shapes:
            return UncompiledRunner(self.model, prompt, spec)
        if self.is_compiled:
            runner = self._fast_runner(prompt, spec, inputs, method)
            if runner is not None:
                return runner
        return super().runner(prompt, spec, inputs, method)

    def _compile_blocks(self, backend: str | Callable[..., object]) -> None:
        for tower in self.model.towers:
            for block in tower.get_submodule("blocks").children():
                block.forward = torch.compile(block.forward, fullgraph=True, dynamic=False, backend=backend)
                self._compiled_blocks.append(block)
        for layer in self.model.llama.layers:
            layer.forward = partial(_any_length, torch.compile(layer.forward, fullgraph=True, backend=backend))
            self._compiled_blocks.append(layer)

    def _fast_runner(
        self, prompt: Prompt, spec: PassSpec, inputs: Sequence[Array], method: PruningMethod
    ) -> Runner | None:
        """None after falling back."""
        try:
            with (
                sdpa_kernel(ATTENTION),
                torch._dynamo.config.patch(recompile_limit=MAX_VARIANTS),
                torch._inductor.config.patch(pattern_matcher=self._allow_rewrites),
            ):
                runner = self._runner_class(self.model, prompt, spec)
                runner.capture(method)
                disagreement = find_disagreement(runner, inputs, method, self._precision)
        except AdpError:  # a pruning method's mistake, which the plain path would not cure
            raise
        except Exception as error:  # the compiler, Triton and CUDA each raise their own kinds
            self._fall_back(_explain(error, method))
            return None
        if disagreement is not None:
            self._fall_back(f"The fast path disagrees with the plain one: {disagreement}. {_cure(method)}")
            return None
        self._fast_runners.add(runner)
        return runner

    def _fall_back(self, reason: str) -> None:
        self.fallback_reason = reason
        for block in self._compiled_blocks:
            del block.forward  # which uncovers its class's own
        for runner in self._fast_runners:
            runner.drop_graph()
        logging.getLogger(__name__).warning(
            "%s The model now runs on the plain path, which is slower. compile:=false chooses that from the start.",
            reason,
        )


def make_engine(model: Model, precision: Precision, compile: bool) -> Engine:
    if compile and model.device.type == "cuda":
        return CompiledEngine(model, precision)
    return Engine(model)


def _explain(error: Exception, method: PruningMethod) -> str:
    if isinstance(error, torch.OutOfMemoryError):
        return "The GPU has too little memory for the fast path. Close other programs that use it."
    if isinstance(error, torch._dynamo.exc.TorchDynamoException):
        return (
            f"torch could not compile the model ({_summary(error)}). "
            "It needs gcc and Python's headers (build-essential, python3-dev)."
        )
    return f"torch could not capture or run the fast path ({_summary(error)}). {_cure(method)}"


def _cure(method: PruningMethod) -> str:
    if type(method).__module__.startswith("adp_ros."):
        return REPORT_IT
    return (
        f"If {type(method).__name__} draws random numbers or reads a tensor's values into Python, "
        "set its static_shapes to False."
    )


def _summary(error: Exception) -> str:
    """torch's messages run to pages. The cause is in the first two lines."""
    lines = str(error).strip().splitlines()
    return " ".join(lines[:2]).strip() or type(error).__name__


def _any_length(layer: Callable[..., Tensor], x: Tensor, table: Tensor, store: LayerStore | None = None) -> Tensor:
    torch._dynamo.maybe_mark_dynamic(x, 1)
    torch._dynamo.maybe_mark_dynamic(table, 0)
    if store is not None:
        torch._dynamo.maybe_mark_dynamic(store.rows, 0)
        torch._dynamo.maybe_mark_dynamic(store.keys, 2)
        torch._dynamo.maybe_mark_dynamic(store.values, 2)
    return layer(x, table, store)
