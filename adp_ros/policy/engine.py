"""An engine makes runners: plain ones on a CPU, and on CUDA ones that are compiled, captured in a graph and checked."""

import logging
import os
from collections.abc import Callable, Sequence
from functools import partial
from weakref import WeakSet

import torch
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from adp_ros.control.poses import Array
from adp_ros.errors import AdpError
from adp_ros.files import CACHE
from adp_ros.policy.graphs import GraphMemory, GraphRunner
from adp_ros.policy.model import Model, Prompt
from adp_ros.policy.precision import Precision
from adp_ros.policy.pruning import PruningMethod
from adp_ros.policy.runner import PassSpec, Runner, UncompiledRunner
from adp_ros.policy.self_check import find_disagreement
from adp_ros.policy.store import LayerStore

# torch reads this when its compiler is first imported. Its own choice is in /tmp, which a restart empties.
os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(CACHE / "compiled"))

MAX_VARIANTS = 64  # of one compiled function; torch's 8 is too few for several models in a process
# Not cuDNN's attention: it builds a plan for every new length, which would hold up each new instruction.
ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]
REPORT_IT = "Please report this with your torch version and GPU."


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
        self._graph_memory = GraphMemory()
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
                runner.capture(method, self._graph_memory)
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
        if store.is_visual is not None:
            torch._dynamo.maybe_mark_dynamic(store.is_visual, 0)
    return layer(x, table, store)
